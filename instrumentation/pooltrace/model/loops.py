"""Event-loop lag: how long a ready callback waits, on loops that do database work.

A thread hands each loop a callback and sees when it runs. A timer on the loop could not tell a stopped
loop from a blocked one, and would be silent for as long as the loop is blocked.
"""

import contextvars
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from pooltrace import settings
from pooltrace.realtime import time
from pooltrace.telemetry import catalogue
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.instance import pipeline as outlet
from pooltrace.telemetry.instance import sources
from pooltrace.telemetry.sources import Reading
from pooltrace.worker import Worker

INTERVAL = 0.1
REPORT_INTERVAL = 0.01
BLOCKED = 0.02  # A shorter delay is the ordinary business of a loop, or of the machine.
_INTERPRETER_HELD = 0.1
_SHORTEST_WINDOW = 60.0
_MAX_THREADS = 256

running_loop: Callable[[], Any] = type(None)  # asyncio's own function, once the application imports it.
by_thread: "dict[int, weakref.ref[Any]]" = {}  # The loop that each thread last used a database on.


class _Ping:
    __slots__ = ("answered", "counted", "sent")

    def __init__(self, sent: float) -> None:
        self.sent = sent
        self.answered: float | None = None
        self.counted = 0.0

    def answer(self) -> None:
        self.answered = now()


class _Watch:
    def __init__(self, loop: Any) -> None:
        self.loop = weakref.ref(loop)
        self.ping: _Ping | None = None
        self.seen_running: float | None = now()

    def send(self, loop: Any, sent: float) -> None:
        self.ping = _Ping(sent)
        try:
            loop.call_soon_threadsafe(self.ping.answer, context=contextvars.Context())
        except RuntimeError:  # Closed this instant.
            self.ping = None


class _Monitor:
    def __init__(self) -> None:
        self.watched = self.blocked = self.max_lag = 0.0
        self.recent: deque[tuple[int, float]] = deque()  # The longest lag in each second.
        self.in_use: set[_Watch] = set()  # Outlives a loop, so that its last answer is counted.
        self.lock = threading.RLock()
        self._interval = REPORT_INTERVAL if settings.current.report_dir else INTERVAL
        self._last_look = now(), time.process_time()
        self.worker = Worker("loops", self._interval, self.look)

    def look(self) -> None:
        with self.lock:
            moment = now()
            overslept = self._time_without_the_interpreter(moment)
            for watch in self.in_use.copy():
                self._look_at(watch, moment, overslept)

    def _time_without_the_interpreter(self, moment: float) -> float:
        """One long call into C keeps this thread from sending, just as it keeps the loop from running."""
        (before, cpu_before), cpu = self._last_look, time.process_time()
        self._last_look = moment, cpu
        late = moment - before - self._interval
        return late if late > _INTERPRETER_HELD and cpu - cpu_before > late / 4 else 0.0

    def _look_at(self, watch: _Watch, moment: float, overslept: float) -> None:
        loop, ping, seen = watch.loop(), watch.ping, watch.seen_running
        is_running = loop is not None and loop.is_running()
        answered = ping and ping.answered
        if seen is not None:
            self.watched += max(0.0, (moment if is_running else answered or seen) - seen)
        if ping is not None and (answered or is_running):
            self._count(ping, (answered or moment) - ping.sent, moment)
        watch.seen_running = moment if is_running else None
        if not is_running:
            watch.ping = None  # It will wait until the loop is run again, which is no lag.
            if loop is None or loop.is_closed():
                self.in_use.discard(watch)
        elif ping is None or answered:
            watch.send(loop, moment if seen is None else max(moment - overslept, answered or seen))

    def _count(self, ping: _Ping, lag: float, moment: float) -> None:
        if lag >= BLOCKED:
            self.blocked += lag - ping.counted
            ping.counted = lag
        self.max_lag = max(self.max_lag, lag)
        second, recent = int(moment), self.recent
        if recent and recent[-1][0] == second:
            lag = max(lag, recent.pop()[1])
        recent.append((second, lag))
        self.slide(moment)

    def slide(self, moment: float) -> None:
        window = max(_SHORTEST_WINDOW, 1.1 * outlet.metrics.interval if outlet.metrics else 0.0)
        while self.recent and self.recent[0][0] < moment - window:
            self.recent.popleft()


_monitor: _Monitor | None = None
_starting = threading.RLock()


def watch(loop: Any) -> None:
    """Called on the loop's own thread."""
    global _monitor
    outlet.ready()  # It may find that this is a new process, and forget the loops.
    with _starting:
        for thread, reference in list(by_thread.items()):
            if reference() is loop:  # It has moved to this thread.
                del by_thread[thread]
        if len(by_thread) >= _MAX_THREADS:
            del by_thread[next(iter(by_thread))]
        by_thread[threading.get_ident()] = weakref.ref(loop)
        _monitor = _monitor or _Monitor()
        if not any(each.loop() is loop for each in _monitor.in_use.copy()):
            new = _Watch(loop)
            new.send(loop, now())
            _monitor.in_use.add(new)


def findings() -> dict[str, float]:
    """Since the first use of a database, summed over loops. A block in progress is included."""
    watched = blocked = max_lag = 0.0
    if (monitor := _monitor) is not None:
        monitor.look()
        watched, blocked, max_lag = monitor.watched, monitor.blocked, monitor.max_lag
    return {"watched_seconds": watched, "blocked_seconds": min(blocked, watched), "max_lag_seconds": max_lag}


def _read_lag() -> Iterator[Reading]:
    if (monitor := _monitor) is not None:
        with monitor.lock:
            monitor.look()
            monitor.slide(now())
            longest = max((lag for _, lag in monitor.recent), default=0.0)
        yield {}, longest


def publish() -> None:
    sources.readers[catalogue.EVENT_LOOP_LAG] = _read_lag


def forget() -> None:
    global _monitor, _starting
    if _monitor is not None:
        _monitor.worker.stop()
    _monitor, _starting = None, threading.RLock()
    by_thread.clear()
