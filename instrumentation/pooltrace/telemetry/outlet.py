"""The one door through which the model hands over records.

It stays shut, with no thread started, until the process first uses a database.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.context import Context

from pooltrace.faults import guarded, warn_once
from pooltrace.realtime import time
from pooltrace.telemetry import buckets, clock, job_imports, sources
from pooltrace.telemetry.public_api import ApiHistograms, ApiSpans
from pooltrace.telemetry.records import Parent
from pooltrace.telemetry.route import BatchReader, Route
from pooltrace.telemetry.slots import Slots
from pooltrace.worker import as_the_application, deaf_to_signals

if TYPE_CHECKING:
    from pooltrace.telemetry.metric_ways import MetricWays
    from pooltrace.telemetry.span_ways import SpanWays

EXIT_WAIT = 1.8
_LOCK_WAIT = 2.0


class Outlet:
    def __init__(self) -> None:
        self.on_first_use: Callable[[], None] = lambda: None
        self.on_unannounced_fork: Callable[[], None] = lambda: None
        self.before_flush: Callable[[], None] = lambda: None
        self.before_exit: Callable[[], None] = lambda: None
        self.slots = Slots()
        self._providers: tuple[Any, Any] | None = None
        self._reset()

    def _reset(self) -> None:
        self.spans: SpanWays | None = None
        self.metrics: MetricWays | None = None
        self.batch_readers: list[BatchReader] = []  # They see every record, sampled or not.
        self._pid = 0
        self._job_imports: list[str] = []
        self._drain_lock = threading.Lock()
        self._made_late: dict[str, threading.RLock] = {}
        self._choosing = False
        self._watched: list[tuple[object, str]] = []
        self._impatient_until = 0.0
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
        self._providers = tracer_provider, meter_provider

    def close(self) -> None:
        self.flush(EXIT_WAIT)
        self._providers = None
        self._stop_ways()

    def _stop_ways(self) -> None:
        for ways in (self.spans, self.metrics):
            if ways is not None:
                ways.stop()
        self._reset()

    def is_in_use(self) -> bool:
        return self._pid == os.getpid()

    def before_fork(self) -> None:
        if slot := self.slots.before_fork():
            self._job_imports = job_imports.wanted(slot)

    def after_fork_in_parent(self) -> None:
        self.slots.after_fork_in_parent()
        # Not before the fork: a module may register fork handlers, of which only half would then run.
        job_imports.load(self._job_imports)

    def after_fork(self) -> None:
        self.slots.after_fork_in_child()
        if self.metrics is not None:
            from pooltrace.telemetry.metric_ways import after_fork

            after_fork()
        buckets.forget_series()
        sources.dropped.update(spans=0, metrics=0)
        self._reset()

    def ready(self) -> None:
        """Notice the first use, a fork, or a provider that the application has just set."""
        if self._pid != os.getpid():
            if self._pid:
                self.on_unannounced_fork()
            self.choose()
            return
        for holder, name in self._watched:
            if getattr(holder, name, None) is not None:
                self.choose()
                return

    def _parent_when_ready(self, context: Context) -> Parent:
        self.ready()
        return self._route.parent(context)

    def load_sdk(self) -> bool:
        """Its imports take long enough to trip a deadline, so they are best done before the first use."""
        try:
            import_module("pooltrace.telemetry.metric_ways")
            import_module("pooltrace.telemetry.span_ways")
        except (ImportError, ValueError) as error:  # The SDK reads some variables as it is imported.
            warn_once(
                "pooltrace exports nothing, because the OpenTelemetry SDK does not load: %s", str(error)
            )
            return False
        return True

    @property
    def _choice_lock(self) -> threading.RLock:
        """Made at the first use: one from before gevent patched would let every greenlet in at once."""
        return self._made_late.setdefault("choice", threading.RLock())

    def choose(self) -> None:
        if self._providers is None:
            return
        with self._choice_lock:
            if self._providers is None or self._choosing:
                return
            first = self.spans is None
            self._choosing = True
            try:
                if first:
                    with job_imports.noting(self.slots.own):
                        if self.load_sdk():
                            guarded(self._choose, *self._providers)
                else:
                    is_new = any(getattr(*place, None) is not None for place in self._watched)
                    with as_the_application() if is_new else nullcontext():  # We call a new provider.
                        guarded(self._choose, *self._providers)
                self._pid = os.getpid()
            except BaseException:  # Interrupted: the next use tries again.
                if first:
                    self._stop_ways()
                raise
            finally:
                self._choosing = False

    def _choose(self, tracer_provider: Any, meter_provider: Any) -> None:
        from pooltrace.telemetry.metric_ways import MetricWays
        from pooltrace.telemetry.sdk_insides import FlushRelay
        from pooltrace.telemetry.span_ways import SpanWays

        first = self.spans is None
        if self.spans is None or self.metrics is None:
            self._drain_lock = threading.Lock()  # Of gevent's kind, if it has patched since.
            self.spans = SpanWays(
                tracer_provider, FlushRelay(self._flush_spans, self._shut_down), self.catch_up
            )
            self.metrics = MetricWays(meter_provider, self._settled, self.slots.own)
            self.slots.own = None  # Counters outlive this set-up, and another would add them twice.
            guarded(self.on_first_use)
        earlier = self.spans.way, self.metrics.way
        is_ours = first and isinstance(
            tracer_provider or trace.get_tracer_provider(), trace.ProxyTracerProvider
        )
        with deaf_to_signals() if is_ours else nullcontext():  # Exporters start threads too.
            guarded(self.spans.choose)
        guarded(self.metrics.choose)
        self._watched = self.spans.watched() + self.metrics.watched()
        if first or earlier != (self.spans.way, self.metrics.way):
            self._take(self._route_for(self.spans, self.metrics))
            with self._settled():
                self.spans.hand_over(earlier[0])
        if not self._watched and "uwsgi" not in sys.modules:  # Nothing is left that callers must notice.
            self.parent = self._route.parent

    def _route_for(self, spans: "SpanWays", metrics: "MetricWays") -> Route:
        at_once, in_batches = [], list(self.batch_readers)
        if isinstance(metrics.way, ApiHistograms):
            at_once.append(metrics.way.record)
        elif metrics.way is not None:
            in_batches.append(buckets.count_records)
        if isinstance(spans.way, ApiSpans):
            return Route(
                self._drain_lock, spans.sampling, spans.way, [*at_once, spans.way.export], in_batches
            )
        if spans.way is not None:
            in_batches.append(spans.way.export_batch)
        return Route(self._drain_lock, spans.sampling, None, at_once, in_batches)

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
        if self.spans is None or self.metrics is None:
            return True
        self._gather()
        return _wait(self.spans.flush(providers_too) + self.metrics.flush(providers_too), timeout)

    def flush_at_exit(self, providers_too: bool = False) -> None:
        self._at_exit(partial(self.flush, providers_too=providers_too))

    def _gather(self) -> None:
        guarded(self.before_flush)
        self.catch_up()

    def _flush_spans(self, timeout: float) -> bool:
        guarded(self._gather)
        return self.spans is None or _wait(self.spans.flush(providers_too=False), timeout)

    def _shut_down(self) -> None:
        if _python_is_exiting():  # Otherwise a borrow in progress may yet end well.
            guarded(self.before_exit)
        self._at_exit(self._flush_spans)
        if self.spans is not None:
            self.spans.shut_down()
            guarded(self.choose)

    def _at_exit(self, flush: Callable[[float], bool]) -> None:
        """The provider's shutdown and our exit handler both come here, but wait for a dead Collector once."""
        if not flush(EXIT_WAIT if time.monotonic() > self._impatient_until else 0.05):
            self._impatient_until = time.monotonic() + 60
            warn_once("pooltrace gave up sending its last telemetry. Try `pooltrace doctor`")


def _python_is_exiting() -> bool:
    """Python marks the main thread as ended, and then runs the exit handlers on it."""
    main = threading.main_thread()
    return main.ident == threading.get_ident() and not main.is_alive()


def _wait(events: list[threading.Event], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    return all(event.wait(max(0.0, deadline - time.monotonic())) for event in events)


outlet = Outlet()
