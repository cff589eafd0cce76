"""The numbers kept under one pool name. They outlive a pool, so that a counter never falls."""

from collections import defaultdict, deque
from typing import TYPE_CHECKING

from pooltrace.model.activities import ACTIVITIES, InProgress, no_seconds
from pooltrace.model.targets import Target
from pooltrace.telemetry import names
from pooltrace.telemetry.catalogue import Metric
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.instance import series_for
from pooltrace.telemetry.records import Series

if TYPE_CHECKING:
    from pooltrace.model.leases import Lease
    from pooltrace.model.pools import Limits, Pool
    from pooltrace.model.sessions import Session

# The SDK keeps 2,000 series an instrument, and `pooltrace.time` takes ten a name.
MAX_ACCOUNTS = 150
_MAX_RECALLED = 256


class Account:
    def __init__(self, name: str, pooled: bool) -> None:
        self.name = name
        self.pooled = pooled
        self.attributes = {names.POOL_NAME: name}
        self.target = Target("")  # Of its latest pool.
        self.pools: set[Pool] = set()
        self.limits_at_close: Limits | None = None  # Of the pool that closed last.
        self.recalled: deque[Lease] = deque(maxlen=_MAX_RECALLED)  # Ended by their pool's closing.
        self.sessions: set[Session] = set()
        self.in_progress: set[InProgress] = set()  # Other than sessions and the pools' waiters.
        self.seconds = no_seconds()
        self.counts: defaultdict[tuple[str, str], int] = defaultdict(int)
        self.used_peak = self.pending_peak = 0  # Since the last entry in `peaks`.
        self.peaks: deque[tuple[float, int, int]] = deque()
        self._reported = [0.0] * len(ACTIVITIES)

    @property
    def has_ended(self) -> bool:
        return self.pooled and not self.pools

    def count(self, metric: Metric, value: str = "") -> None:
        self.counts[metric.name, value] += 1

    def series(self, metric: Metric) -> Series:
        return series_for(metric, self.attributes)

    def seconds_so_far(self) -> list[float]:
        """By activity, with work in progress.

        Writers take time out of one place before they add it to the next, and this reads in the
        opposite order. So a race can only make a sum too small, and then the previous one stands.
        """
        moment = now()
        seconds = self.seconds.copy()
        running: list[InProgress] = []
        for session in self.sessions.copy():
            seconds = [total + own for total, own in zip(seconds, session.seconds.copy(), strict=True)]
            running.append(session)
        for pool in self.pools.copy():
            running += pool.waiting.copy()
        for each in (*running, *self.in_progress.copy()):
            seconds[each.activity] += max(0.0, moment - each.since)
        # Rounded, because the same parts summed in another order differ in the last bit.
        self._reported = [max(old, round(new, 9)) for old, new in zip(self._reported, seconds, strict=False)]
        return self._reported


accounts: dict[tuple[str, bool], Account] = {}


def account_for(name: str, pooled: bool) -> Account:
    if (name, pooled) not in accounts and len(accounts) >= MAX_ACCOUNTS:
        name = names.OVERFLOW
    return accounts.get((name, pooled)) or accounts.setdefault((name, pooled), Account(name, pooled))


def all_accounts() -> list[Account]:
    return list(accounts.copy().values())
