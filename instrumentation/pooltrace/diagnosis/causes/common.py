"""What the causes share: what a rule is given, what it returns, and what an explanation holds."""

from typing import NamedTuple

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.figures import counted, duration
from pooltrace.diagnosis.history import History, PoolFacts
from pooltrace.diagnosis.totals import PeriodTotals, per, share

_QUOTED_IN_FULL = 60  # A statement with more characters than this is named by its summary.


class Finding(NamedTuple):
    cause: str
    harm: float  # Seconds that callers lost to it.
    failures: float  # Calls that failed because of it.


class Explanation(NamedTuple):
    headline: str
    evidence: list[str]
    bigger_pool: str  # Answers "Would a bigger pool help?". It starts with "Yes" only if one would.
    advice: str


class Case:
    """One period of a pool's life, as the rules see it.

    With `at_any_size`, the least harm and the least counts do not apply. That labels a short moment, so
    that moments with the same label can be added up and judged together.
    """

    def __init__(self, totals: PeriodTotals, facts: PoolFacts, at_any_size: bool = False) -> None:
        self.totals = totals
        self.facts = facts
        self.at_any_size = at_any_size
        self.least_harm = 1e-3 if at_any_size else limit.LEAST_HARM
        self.repeated = 1 if at_any_size else limit.REPEATED

    @property
    def starved(self) -> bool:
        """An acquire timed out, or the pool was full and callers waited long for connections to return."""
        totals = self.totals
        return totals.timeouts > 0 or (
            totals.times_full > 0 and self.is_long_wait(totals.waiting_for_returns)
        )

    def is_long_wait(self, seconds: float) -> bool:
        """Long in all, as a share of callers' time, and for the average acquire."""
        return (
            seconds >= self.least_harm
            and share(seconds, self.totals.callers) >= limit.WAIT_SHARE
            and per(seconds, self.totals.acquires) >= limit.MEAN_WAIT
        )

    def is_frequent(self, failed_statements: float) -> bool:
        return failed_statements >= max(self.repeated, limit.ERROR_RATE * self.totals.statements)

    def finding(self, cause: str, seconds: float = 0, failures: float = 0) -> Finding:
        """A cause is also charged with the waits and timeouts of the callers who queued behind it."""
        totals = self.totals
        return Finding(cause, seconds + totals.pool_wait + totals.executor_queue, failures + totals.timeouts)


def is_busy(totals: PeriodTotals) -> bool:
    """Whether the process was short of CPU."""
    return share(totals.cpu, totals.elapsed) >= limit.BUSY_PROCESS


def top_statement(history: History) -> list[str]:
    """A sentence on the statement that took most time, or none if it was always quick."""
    worst = sorted(history.statements.items(), key=lambda item: -item[1].seconds)
    return [
        f"Most time went to {' '.join(text.split()) if 0 < len(text) <= _QUOTED_IN_FULL else summary}: "
        f"{counted(usage.count, 'call')}, the longest {duration(usage.longest)}."
        for (summary, text), usage in worst[:1]
        if usage.longest >= limit.SLOW_COMMIT
    ]
