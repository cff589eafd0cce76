"""Takes the model's records to the backends, and owns the state of telemetry in one process.

It starts no thread and makes no exporter until the process first uses a database.
"""

import os
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from pooltrace.runtime.faults import guarded, warn_once
from pooltrace.runtime.signal_masks import as_the_application
from pooltrace.telemetry import clock
from pooltrace.telemetry.direct.context import ProviderSlot
from pooltrace.telemetry.flushing import EXIT_WAIT, ExitFlush, python_is_exiting, wait_for_all
from pooltrace.telemetry.forks import job_imports
from pooltrace.telemetry.process_state import ProcessState
from pooltrace.telemetry.route import BatchReader, Route
from pooltrace.telemetry.series import SeriesRegistry
from pooltrace.telemetry.sources import Sources
from pooltrace.telemetry.upstream import Upstream

if TYPE_CHECKING:  # They import the SDK, which has to wait.
    from pooltrace.telemetry.backends import Backends
    from pooltrace.telemetry.metric_backends import MetricBackends


class Callbacks(NamedTuple):
    """Into the runtime, which owns the model."""

    on_first_use: Callable[[], None]
    on_route: Callable[[Route, bool], None]  # Also says whether callers must go on calling `ready`.
    settled: Callable[[], AbstractContextManager[object]]  # Inside it, every event so far has been applied.
    reduce: Callable[[], None]
    before_flush: Callable[[], None]
    before_exit: Callable[[], None]


def load_sdk() -> bool:
    try:
        import_module("pooltrace.telemetry.backends")
    except (ImportError, ValueError) as error:  # The SDK reads some variables as it is imported.
        warn_once("pooltrace exports nothing, because the OpenTelemetry SDK does not load: %s", str(error))
        return False
    return True


def preload() -> None:
    """The SDK's imports take long enough to trip a deadline, so they are best done before the first use."""
    if load_sdk():
        guarded(import_module("pooltrace.telemetry.backends").import_ahead)


class Pipeline:
    def __init__(
        self, callbacks: Callbacks, sources: Sources, series: SeriesRegistry, process: ProcessState
    ) -> None:
        """Every pipeline of a process, and of its forked children, must be given the same `process`."""
        self.callbacks = callbacks
        self.sources = sources
        self.series = series
        self.process = process
        self.dropped = {"spans": 0, "metrics": 0}
        self._providers: tuple[Any, Any] | None = None
        self._reset()

    def _reset(self) -> None:
        self.backends: Backends | None = None
        self.batch_readers: list[BatchReader] = []  # They see every record, sampled or not.
        self._pid = 0
        self._made_late: dict[str, threading.RLock] = {}
        self._choosing = False
        self._watched: list[ProviderSlot] = []
        self._exit_flush = ExitFlush()
        self._route = Route()

    def open(self, tracer_provider: Any, meter_provider: Any) -> None:
        """None stands for the global provider, or for our own while there is none."""
        self._providers = tracer_provider, meter_provider

    def close(self) -> None:
        with self._last_attempts():
            self.flush(EXIT_WAIT)
        self._providers = None
        self._stop_backends()
        self.callbacks.on_route(self._route, False)

    def _stop_backends(self) -> None:
        if self.backends is not None:
            self.backends.stop()
        self._reset()

    @property
    def metrics(self) -> "MetricBackends | None":
        return None if self.backends is None else self.backends.metrics

    def is_in_use(self) -> bool:
        return self._pid == os.getpid()

    def ready(self) -> None:
        """Notice the first use, or a provider that the application has just set."""
        if not self._pid:
            self.choose()
            return
        for holder, name in self._watched:
            if getattr(holder, name, None) is not None:
                self.choose()
                return

    @property
    def _choice_lock(self) -> threading.RLock:
        """Made at the first use: one from before gevent patched would let every greenlet in at once."""
        return self._made_late.setdefault("choice", threading.RLock())

    def choose(self) -> None:
        """Look at the application's set-up, and change backends if it has changed."""
        if self._providers is None:
            return
        with self._choice_lock:
            if self._providers is None or self._choosing:
                return
            first = self.backends is None
            self._choosing = True
            try:
                if first:
                    with job_imports.noting(self.process.slots.own):
                        if load_sdk():
                            guarded(self._start, *self._providers)
                else:
                    is_new = any(getattr(*place, None) is not None for place in self._watched)
                    with as_the_application() if is_new else nullcontext():  # We call a new provider.
                        guarded(self._choose, first=False)
                self.callbacks.on_route(self._route, bool(self._watched))
                self._pid = os.getpid()
            except BaseException:  # Interrupted: the next use tries again.
                if first:
                    self._stop_backends()
                raise
            finally:
                self._choosing = False

    def _start(self, tracer_provider: Any, meter_provider: Any) -> None:
        from pooltrace.telemetry.backends import Backends

        upstream = Upstream(
            self.sources,
            self.series,
            self.dropped,
            self.callbacks.settled,
            self.catch_up,
            self._flush_spans,
            self._shut_down,
        )
        self.backends = Backends(tracer_provider, meter_provider, upstream, self.process)
        guarded(self.callbacks.on_first_use)
        self._choose(first=True)

    def _choose(self, first: bool) -> None:
        if (backends := self.backends) is None:
            return
        earlier_spans = backends.spans.current
        has_changed = backends.choose()
        self._watched = backends.watched()
        if first or has_changed:
            self._route = backends.route(self.batch_readers)
            self.callbacks.on_route(self._route, True)
            backends.spans.hand_over(earlier_spans)

    def catch_up(self) -> None:
        """Look at the application's set-up in full, and apply the events so far."""
        self.choose()
        self.callbacks.reduce()
        with self.callbacks.settled():
            self.series.count_values()
            clock.follow_wall_clock()

    def flush(self, timeout: float, providers_too: bool = False) -> bool:
        """`providers_too` is for exits at which the application's providers will not flush themselves."""
        if (backends := self.backends) is None:
            return True
        self._gather()
        return wait_for_all(
            backends.spans.flush(providers_too) + backends.metrics.flush(providers_too), timeout
        )

    def flush_at_exit(self, providers_too: bool = False) -> None:
        with self._last_attempts():
            self._exit_flush.run(partial(self.flush, providers_too=providers_too))

    def _last_attempts(self) -> AbstractContextManager[None]:
        return nullcontext() if self.backends is None else self.backends.deliveries.last_attempts()

    def _gather(self) -> None:
        guarded(self.callbacks.before_flush)
        self.catch_up()

    def _flush_spans(self, timeout: float) -> bool:
        guarded(self._gather)
        return self.backends is None or wait_for_all(self.backends.spans.flush(providers_too=False), timeout)

    def _shut_down(self) -> None:
        """The application shuts its tracer provider down."""
        if python_is_exiting():  # Otherwise a borrow in progress may yet end well.
            guarded(self.callbacks.before_exit)
        with self._last_attempts():
            self._exit_flush.run(self._flush_spans)
        if self.backends is not None:
            self.backends.spans.shut_down()
            guarded(self.choose)
