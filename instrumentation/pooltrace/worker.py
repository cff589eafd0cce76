"""A background thread that runs one job at intervals, and sooner on request."""

import queue
import threading
import time
from collections.abc import Callable

from opentelemetry import context

from pooltrace.faults import guarded


class Worker:
    def __init__(self, name: str, interval: float, job: Callable[[], object]) -> None:
        self._interval = min(interval, threading.TIMEOUT_MAX / 2)
        self._job = job
        self._stopped = False
        # SimpleQueue.put is safe inside finalisers and signal handlers, where an Event could deadlock.
        self._requests: queue.SimpleQueue[threading.Event | None] = queue.SimpleQueue()
        threading.Thread(name=f"pooltrace-{name}", target=self._run, daemon=True).start()

    def wake(self) -> None:
        if self._requests.empty():
            self._requests.put(None)

    def run_soon(self) -> threading.Event:
        """Ask for a run of the job; the event is set once it has ended."""
        done = threading.Event()
        self._requests.put(done)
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
                return
            due = time.monotonic() + self._interval
            guarded(self._job)
            if done is not None:
                done.set()
