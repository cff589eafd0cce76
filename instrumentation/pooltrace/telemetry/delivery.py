"""Counts what an exporter could not deliver, and logs one line per outage and one on recovery."""

from collections.abc import Callable
from typing import Any

from pooltrace.faults import logger
from pooltrace.realtime import time
from pooltrace.telemetry import sources

_QUIET_BEFORE_RECOVERY = 2.0  # A receiver that is merely too slow succeeds and loses by turns.


class Delivery:
    def __init__(self, signal: str) -> None:
        self._signal = signal
        self._lost = 0
        self._last_loss = 0.0
        self._cause: str | None = None
        self._announced = False

    def lost(self, count: int, cause: str) -> None:
        """Safe on a caller's thread: the line is logged later, by the thread that sends."""
        sources.dropped[self._signal] += count
        self._lost += count
        self._last_loss = time.monotonic()
        self._cause = cause

    def attempt(self, export: Callable[[Any], Any], batch: object, count: int) -> None:
        try:
            if export(batch).name != "SUCCESS":
                self.lost(count, "the endpoint does not accept them")
        except Exception as error:  # Older exporters raise when they cannot connect.
            self.lost(count, type(error).__name__)
        if self._lost and not self._announced:
            self._announced = True
            logger.warning("pooltrace is losing %s: %s. Try `pooltrace doctor`", self._signal, self._cause)
        elif self._lost and time.monotonic() - self._last_loss > _QUIET_BEFORE_RECOVERY:
            logger.warning("pooltrace delivers %s again, after %d losses", self._signal, self._lost)
            self._lost, self._announced = 0, False
