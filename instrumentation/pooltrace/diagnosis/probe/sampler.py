"""Keeps the probe's connection: opens it, asks, and after a failure waits longer each time."""

import os
import random
from contextlib import suppress

from pooltrace.diagnosis.probe import drivers
from pooltrace.diagnosis.probe.address import Address
from pooltrace.diagnosis.probe.snapshots import Snapshot, take_snapshot
from pooltrace.telemetry.clock import now

_LONGEST_PAUSE = 60.0


class Sampler:
    def __init__(self, address: Address, interval: float) -> None:
        # Imported here and not on the probe's thread, which a fork could catch holding the import lock.
        self.driver = drivers.find_driver(address.system)
        self.due = 0.0
        self._address = address
        self._pause = self._interval = interval
        self._random = random.Random()
        self._open: tuple[drivers.Link, os.stat_result] | None = None

    def sample(self) -> Snapshot:
        """Raises what the driver raises, whose message must not be shown."""
        try:
            if self._open is None:
                link = drivers.connect(self.driver, self._address)
                self._open = link, os.fstat(link.socket)
            snapshot = take_snapshot(self._address.system, self._open[0].query)
        except Exception:
            self.close()
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
            self.due = now() + self._pause * self._random.uniform(0.5, 1.0)
            raise
        self._pause = self._interval
        self.due = now() + self._interval
        return snapshot

    def close(self) -> None:
        was_open, self._open = self._open, None
        if was_open is not None:
            with suppress(Exception):  # It may be broken already.
                was_open[0].close()

    def after_fork(self) -> None:
        was_open, self._open = self._open, None
        if was_open is not None:
            drivers.disown(*was_open)
