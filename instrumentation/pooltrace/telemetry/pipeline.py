"""Takes the model's records to the backends, and owns the state of telemetry in one process.

It starts no thread and makes no exporter until the process first uses a database.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from opentelemetry.context import Context

from pooltrace.faults import guarded, warn_once
from pooltrace.telemetry import clock
from pooltrace.telemetry.direct.context import ProviderSlot
from pooltrace.telemetry.flushing import EXIT_WAIT, ExitFlush, python_is_exiting, wait_for_all
from pooltrace.telemetry.forks import job_imports
from pooltrace.telemetry.process_state import ProcessState
from pooltrace.telemetry.records import Parent
from pooltrace.telemetry.route import BatchReader, Route
from pooltrace.telemetry.series import SeriesRegistry
from pooltrace.telemetry.sources import Sources
from pooltrace.telemetry.upstream import Upstream
from pooltrace.worker import as_the_application

if TYPE_CHECKING:  # They import the SDK, which has to wait.
    from pooltrace.telemetry.backends import Backends
    from pooltrace.telemetry.metric_backends import MetricBackends

_LOCK_WAIT = 2.0


def _nothing() -> None:
    pass


@dataclass
class Callbacks:
    on_first_use: Callable[[], None] = _nothing
    on_unannounced_fork: Callable[[], None] = _nothing  # The process id has changed without a fork hook.
    before_flush: Callable[[], None] = _nothing
    before_exit: Callable[[], None] = _nothing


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
    def __init__(self, callbacks: Callbacks, sources: Sources, process: ProcessState) -> None:
        """Every pipeline of a process, and of its forked children, must be given the same `process`."""
        self.callbacks = callbacks
        self.sources = sources
        self.process = process
        self.series = SeriesRegistry()
        self.dropped = {"spans": 0, "metrics": 0}
        self._providers: tuple[Any, Any] | None = None
        self._reset()

    def _reset(self) -> None:
        self.backends: Backends | None = None
        self.batch_readers: list[BatchReader] = []  # They see every record, sampled or not.
        self._pid = 0
        self._drain_lock = threading.Lock()
        self._made_late: dict[str, threading.RLock] = {}
        self._choosing = False
        self._watched: list[ProviderSlot] = []
        self._exit_flush = ExitFlush()
        self._route = self._earlier_route = Route(self._drain_lock)
        self._take(self._route)

    def _take(self, route: Route) -> None:
        self._earlier_route, self._route = self._route, route
        self.emit = route.emit
        self.pending = route.pending
        self.work_off = route.work_off
        self.reserve = route.reserve
        self.parent: Callable[[Context], Parent] = self._parent_when_ready

    def open(self, tracer_provider: Any, meter_provider: Any) -> None:
        """None stands for the global provider, or for our own while there is none."""
        self._providers = tracer_provider, meter_provider

    def close(self) -> None:
        with self._last_attempts():
            self.flush(EXIT_WAIT)
        self._providers = None
        self._stop_backends()

    def _stop_backends(self) -> None:
        if self.backends is not None:
            self.backends.stop()
        self._reset()

    @property
    def metrics(self) -> "MetricBackends | None":
        return None if self.backends is None else self.backends.metrics

    def is_in_use(self) -> bool:
        return self._pid == os.getpid()

    def after_fork(self) -> None:
        """For a child that keeps this pipeline. With a new one, call `process.after_fork_in_child`."""
        self.process.after_fork_in_child()
        self.series.clear()
        self.dropped.update(spans=0, metrics=0)
        self._reset()

    def ready(self) -> None:
        """Notice the first use, a fork, or a provider that the application has just set."""
        if self._pid != os.getpid():
            if self._pid:
                self.callbacks.on_unannounced_fork()
            self.choose()
            return
        for holder, name in self._watched:
            if getattr(holder, name, None) is not None:
                self.choose()
                return

    def _parent_when_ready(self, context: Context) -> Parent:
        self.ready()
        return self._route.parent(context)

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
                self._pid = os.getpid()
            except BaseException:  # Interrupted: the next use tries again.
                if first:
                    self._stop_backends()
                raise
            finally:
                self._choosing = False

    def _start(self, tracer_provider: Any, meter_provider: Any) -> None:
        from pooltrace.telemetry.backends import Backends

        self._drain_lock = threading.Lock()  # Of gevent's kind, if it has patched since.
        upstream = Upstream(
            self.sources,
            self.series,
            self.dropped,
            self._settled,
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
            self._take(backends.route(self._drain_lock, self.batch_readers))
            with self._settled():
                backends.spans.hand_over(earlier_spans)
        if not self._watched and "uwsgi" not in sys.modules:  # Nothing is left that callers must notice.
            self.parent = self._route.parent

    @contextmanager
    def _settled(self) -> Iterator[None]:
        """Every record so far has been counted and encoded, and no other thread is at it."""
        lock = self._drain_lock
        # A signal handler that flushes may have interrupted the lock's holder.
        locked = lock.acquire(timeout=_LOCK_WAIT)
        try:
            if locked:
                self._earlier_route.drain()
                self._route.drain()
            yield
        finally:
            if locked:
                lock.release()

    def drain(self) -> None:
        with self._settled():
            clock.follow_wall_clock()

    def catch_up(self) -> None:
        """Look at the application's set-up in full, and work off the records so far."""
        self.choose()
        self.drain()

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
