"""When our own metrics go out ahead of their interval.

SIGTERM gives no chance of a last export. So we export early while a process is young, and after a failure.
"""

from collections.abc import Mapping

_FIRST_GAP = 1.0


class ExportTimes:
    """The gap between early exports doubles until it reaches the interval."""

    def __init__(self, interval: float, moment: float) -> None:
        self._interval = interval
        self._gap = _FIRST_GAP
        self._last_export = moment
        self._failures: dict[object, tuple[int, float]] = {}  # By kind: the count, and when it last rose.

    def is_due(self, moment: float, failures: Mapping[object, int]) -> bool:
        for kind, count in failures.items():
            before, rose_at = self._failures.get(kind, (0, float("-inf")))
            if count > before:
                self._failures[kind] = count, moment
                if moment - rose_at > self._interval:  # A kind that keeps failing is no news.
                    self._gap = _FIRST_GAP
        if self._gap >= self._interval or moment - self._last_export < self._gap:
            return False
        self._last_export = moment
        self._gap *= 2
        return True
