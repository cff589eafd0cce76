"""Counts what could not be delivered, and logs one line per outage and one on recovery."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event

from pooltrace.runtime.faults import logger
from pooltrace.runtime.realtime import time

_QUIET_BEFORE_RECOVERY = 2.0  # A receiver that is merely too slow succeeds and loses by turns.


class Deliveries:
    """What all of a pipeline's senders share."""

    def __init__(self, dropped: dict[str, int]) -> None:
        self.dropped = dropped
        self.ending = Event()

    @contextmanager
    def last_attempts(self) -> Iterator[None]:
        """For an exit: a back-off in progress ends, and a refusal is not tried again."""
        self.ending.set()
        try:
            yield
        finally:
            self.ending = Event()


class Delivery:
    """One signal's losses at one destination."""

    def __init__(self, signal: str, deliveries: Deliveries) -> None:
        self._signal = signal
        self.deliveries = deliveries
        self._lost = 0
        self._last_loss = 0.0
        self._cause: str | None = None
        self._announced = False

    def lost(self, count: int, cause: str) -> None:
        """Safe on a caller's thread: the line is logged later, by `announce`."""
        self.deliveries.dropped[self._signal] += count
        self._lost += count
        self._last_loss = time.monotonic()
        self._cause = cause

    def attempt(self, send: Callable[[], int], count: int) -> bool:
        """`send` returns how many of the `count` items it has lost."""
        try:
            lost, cause = send(), "the endpoint does not accept them"
        except Exception as error:  # It runs the application's code: an adapter, or an exporter.
            lost, cause = count, type(error).__name__
        if lost:
            self.lost(min(lost, count), cause)
        self.announce()
        return not lost

    def announce(self) -> None:
        if self._lost and not self._announced:
            self._announced = True
            logger.warning("pooltrace is losing %s: %s. Try `pooltrace doctor`", self._signal, self._cause)
        elif self._lost and time.monotonic() - self._last_loss > _QUIET_BEFORE_RECOVERY:
            logger.warning("pooltrace delivers %s again, after %d losses", self._signal, self._lost)
            self._lost, self._announced = 0, False
