"""A background thread that runs one job at intervals, and sooner on request."""

import queue
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import TIMEOUT_MAX, Event, Thread

from opentelemetry import context

from pooltrace.faults import guarded
from pooltrace.realtime import time


@contextmanager
def deaf_to_signals() -> Iterator[None]:
    """Threads started in here inherit the mask. A signal that the application has blocked, to take it
    with `sigwait`, would otherwise be delivered to one of them, and kill the process."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    crashes = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT}
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - crashes)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Worker:
    def __init__(self, name: str, interval: float, job: Callable[[], object]) -> None:
        self._interval = min(interval, TIMEOUT_MAX / 2)
        self._job = job
        self._stopped = False
        # SimpleQueue.put is safe inside finalisers and signal handlers, where an Event could deadlock.
        self._requests: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._has_thread = True
        try:
            with deaf_to_signals():
                Thread(name=f"pooltrace-{name}", target=self._run, daemon=True).start()
        except RuntimeError:  # Python is exiting. The last flush then runs on its caller's thread.
            self._has_thread = False

    def wake(self) -> None:
        if self._requests.empty():
            self._requests.put(None)

    def run_soon(self) -> Event:
        """Ask for a run of the job; the event is set once it has ended."""
        done = Event()
        if self._has_thread:
            self._requests.put(done)
        else:
            guarded(self._job)
            done.set()
        return done

    def stop(self) -> None:
        self._stopped = True
        self._requests.put(None)

    def _run(self) -> None:
        # Our own HTTP and gRPC calls must not be traced by the application's instrumentors.
        context.attach(context.set_value(context._SUPPRESS_INSTRUMENTATION_KEY, True, context.Context()))
        due = time.monotonic() + self._interval
        while True:
            try:
                done = self._requests.get(timeout=max(0.0, due - time.monotonic()))
            except queue.Empty:
                done = None
            if self._stopped and done is None:
                if self._requests.empty():
                    return
                continue  # A run that was asked for before the stop is still owed.
            due = time.monotonic() + self._interval
            guarded(self._job)
            if done is not None:
                done.set()
