"""How long a flush may keep its caller waiting."""

import threading
from collections.abc import Callable

from pooltrace.runtime.faults import warn_once
from pooltrace.runtime.realtime import time

EXIT_WAIT = 1.8
_SECOND_WAIT = 0.05
_IMPATIENT_FOR = 60.0


class ExitFlush:
    """The provider's shutdown and our exit handler both flush, but wait for a mute Collector only once."""

    def __init__(self) -> None:
        self._impatient_until = 0.0

    def run(self, flush: Callable[[float], bool]) -> None:
        if not flush(EXIT_WAIT if time.monotonic() > self._impatient_until else _SECOND_WAIT):
            self._impatient_until = time.monotonic() + _IMPATIENT_FOR
            warn_once("pooltrace gave up sending its last telemetry. Try `pooltrace doctor`")


def python_is_exiting() -> bool:
    """Python marks the main thread as ended, and then runs the exit handlers on it."""
    main = threading.main_thread()
    return main.ident == threading.get_ident() and not main.is_alive()


def wait_for_all(events: list[threading.Event], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    return all(event.wait(max(0.0, deadline - time.monotonic())) for event in events)
