"""What a process saves, and `snapshots.py` reads back. It imports nothing of the running agent.

Each process keeps two JSON files in the run's folder: a `Snapshot`, and a list of `Exhibits`.
Durations are seconds. Tuples come back from JSON as lists.
"""

from dataclasses import dataclass
from typing import Any

# Numbered, since the command's environment may have another release of pooltrace than the reader's.
SUMS, EXHIBITS = ".1.sums.json", ".1.exhibits.json"

# How many of a pool's slowest requests are kept, by whether anything in the request failed.
KEPT = {False: 3, True: 2}

Key = tuple[str, str]  # A call site's place and function, or a statement's summary and text.
SavedTotals = dict[str, float]  # The fields of a `PeriodTotals` that are not zero.
SavedUsage = dict[str, Any]  # The fields of a `Usage`.


@dataclass
class Usage:
    """Of one call site or one statement."""

    count: int = 0
    seconds: float = 0
    longest: float = 0
    idle: float = 0
    errors: int = 0
    collected: int = 0  # Borrows that the garbage collector ended.
    unreturned: int = 0  # Reported as overdue or held at exit, and not seen again.

    def add(self, other: "Usage") -> None:
        for name, value in vars(other).items():
            own = getattr(self, name)
            setattr(self, name, max(own, value) if name == "longest" else own + value)
