"""Names the root cause for one stretch of a pool's life.

Waiting is only ever a symptom. So the rules first look for what took the pool's connections away or
distorted the clock, then at what the connections were doing, and blame the pool's size last.
"""

from typing import NamedTuple

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.history import PoolFacts
from pooltrace.diagnosis.totals import PeriodTotals, per, share


class Finding(NamedTuple):
    cause: str
    harm: float  # Seconds that callers lost to it.
    failures: float  # Calls that failed because of it.


def judge(totals: PeriodTotals, facts: PoolFacts, at_any_size: bool = False) -> Finding | None:
    """None is healthy. `at_any_size` labels a moment, which may be too small to be a finding alone."""
    return _Stretch(totals, facts, at_any_size).finding()


def is_starved(totals: PeriodTotals, least_harm: float = limit.LEAST_HARM) -> bool:
    return totals.timeouts > 0 or (
        totals.times_full > 0 and _waits(totals, totals.waiting_for_returns, least_harm)
    )


def _waits(totals: PeriodTotals, waited: float, least_harm: float) -> bool:
    return (
        waited >= least_harm
        and share(waited, totals.callers) >= limit.WAIT_SHARE
        and per(waited, totals.acquires) >= limit.MEAN_WAIT
    )


def lock_wait(totals: PeriodTotals) -> float:
    """Seconds known or presumed to have gone to locks."""
    if totals.lock_errors and share(totals.failed_lock_wait, totals.slow_execute) >= limit.LOCK_ERROR_SHARE:
        return max(totals.slow_execute, totals.probed_lock_wait)
    return min(totals.database, max(totals.probed_lock_wait, totals.failed_lock_wait))


class _Stretch:
    def __init__(self, totals: PeriodTotals, facts: PoolFacts, at_any_size: bool) -> None:
        self.totals = totals
        self.facts = facts
        self.least_harm = 1e-3 if at_any_size else limit.LEAST_HARM
        self.repeated = 1 if at_any_size else limit.REPEATED
        self.least_reconnects = 1 if at_any_size else limit.RECONNECTS
        self.starved = is_starved(totals, self.least_harm)

    def finding(self) -> Finding | None:
        if found := self._cannot_connect() or self._leak() or self._blocked_loop():
            return found
        if self.starved:
            return self._why_starved()
        return (
            self._failing_statements()
            or self._slow_database()
            or self._idle_transactions()
            or self._churn()
            or self._thread_queue()
        )

    def _found(self, cause: str, seconds: float, failures: float = 0) -> Finding:
        """Whatever the root is, the queues behind it are its doing."""
        totals = self.totals
        if cause == "held_idle" and self.facts.leaked_idle_share >= limit.MOST:
            cause = "leak"
        return Finding(cause, seconds + totals.pool_wait + totals.executor_queue, failures + totals.timeouts)

    def _cannot_connect(self) -> Finding | None:
        totals = self.totals
        attempts = totals.connects + totals.failed_connects
        if (
            totals.refused_unreachable
            and share(totals.refused_unreachable, totals.timeouts or 1) >= limit.MOST
        ):
            return self._found(
                "cannot_connect", totals.connect, max(0, totals.refused_unreachable - totals.timeouts)
            )
        kept_waiting = totals.waiting_while_unreachable
        if share(kept_waiting, totals.pool_wait) >= limit.MOST and _waits(
            totals, kept_waiting, self.least_harm
        ):
            return self._found("cannot_connect", totals.connect)
        never_worked = totals.failed_connects > 0 and not totals.connects and not totals.held
        fails_often = (
            not self.facts.pooled  # A pool retries by itself, and its callers may notice nothing.
            and totals.failed_connects >= self.repeated
            and share(totals.failed_connects, attempts) >= limit.CONNECT_ERROR_RATE
        )
        hangs = (
            per(max(totals.connect, totals.connecting), attempts) >= limit.SLOW_CONNECT
            and share(totals.connect + totals.waiting_for_connects, totals.callers) >= limit.MOST
        )
        if never_worked or fails_often or hangs:
            return self._found("cannot_connect", totals.connect, totals.failed_connects)
        return None

    def _leak(self) -> Finding | None:
        totals = self.totals
        if not self.starved:
            return None
        # Slots that were lost in the end do not explain an earlier stretch in which they all worked.
        gone = self.facts.leaked_share >= limit.MOST and share(totals.database, totals.held) <= limit.MOST
        if gone or share(totals.refused_leaked, totals.timeouts) >= limit.MOST:
            return self._found("leak", 0)
        return None

    def _blocked_loop(self) -> Finding | None:
        totals, worst_lag = self.totals, self.facts.max_loop_lag
        blocked = share(totals.loop_blocked, totals.loop_watched)
        if blocked < limit.BLOCKED_LOOP_SHARE or totals.loop_blocked < self.least_harm:
            return None
        one_harmless_pause = (
            totals.loop_blocked < 1.5 * worst_lag and totals.callers < totals.loop_blocked / 2
        )
        slow_anyway = (
            blocked < limit.MOST
            and share(totals.slow_execute, totals.held) >= limit.MOST
            and per(totals.slow_execute, totals.slow_statements) > limit.LAGS_IN_A_STATEMENT * worst_lag > 0
        )
        if one_harmless_pause or slow_anyway:
            return None
        return self._found("event_loop_blocked", max(totals.loop_blocked, totals.held * blocked))

    def _slow_work(self) -> dict[str, float]:
        """Database seconds that were not quick work, by cause."""
        totals = self.totals
        locked = lock_wait(totals)
        work = {
            "slow_queries": totals.slow_execute,
            "slow_commit": totals.slow_commit,
            "slow_read": totals.slow_read,
        }
        slowest = max(work, key=work.__getitem__)
        if locked >= limit.MOST * work[slowest]:
            work["lock_wait"] = max(locked, work.pop(slowest))
        return work

    def _why_starved(self) -> Finding:
        totals = self.totals
        waste = self._slow_work() | {"held_idle": totals.long_idle}
        if share(totals.refused_unhealthy, totals.timeouts) >= limit.MOST:
            return self._found("connection_churn", totals.connect + totals.health_check)
        if share(sum(waste.values()), totals.held) >= limit.MOST:
            cause = max(waste, key=waste.__getitem__)
            return self._found(cause, waste[cause])
        if self.facts.leaked_share >= limit.MOST:  # The slots that are left do quick work.
            return self._found("leak", 0)
        return self._churn(limit.SLOW_SHARE) or self._found("pool_too_small", 0)

    def _failing_statements(self) -> Finding | None:
        totals = self.totals
        often = max(self.repeated, limit.ERROR_RATE * totals.statements)
        by_locks = lock_wait(totals) >= limit.MOST * totals.slow_execute
        if totals.lock_errors >= often and by_locks:
            return self._found("lock_wait", lock_wait(totals), totals.lock_errors)
        if totals.statement_timeouts >= often:
            cause = "lock_wait" if by_locks else "slow_queries"
            return self._found(cause, totals.slow_execute, totals.statement_timeouts)
        return None

    def _slow_database(self) -> Finding | None:
        work = self._slow_work()
        cause = max(work, key=work.__getitem__)
        slow = sum(work.values())
        if slow >= self.least_harm and share(slow, self.totals.database) >= limit.SLOW_SHARE:
            return self._found(cause, work[cause])
        return None

    def _idle_transactions(self) -> Finding | None:
        """Outside a transaction, an idle connection harms nobody until somebody waits for it."""
        totals = self.totals
        idle = totals.idle_in_transaction
        recurs = totals.transactions >= self.repeated
        if (
            idle >= self.least_harm
            and share(idle, totals.database + idle) >= limit.MOST
            and per(idle, totals.transactions)
            >= (limit.IDLE_TRANSACTION if recurs else limit.LONG_IDLE_TRANSACTION)
        ):
            return self._found("held_idle", idle)
        return None

    def _churn(self, least_share: float = limit.RECONNECT_SHARE) -> Finding | None:
        totals = self.totals
        reconnecting = totals.connecting * share(totals.reconnects, totals.connects)
        uses = totals.acquires if self.facts.pooled else totals.connects
        constant = (
            min(totals.reconnects, uses) >= self.least_reconnects
            and totals.reconnects >= limit.RECONNECT_RATE * totals.elapsed
            and share(reconnecting, reconnecting + totals.database) >= least_share
        )
        # After a failed check a pool may pause, with connections to spare.
        dying = (
            not self.starved
            and totals.failed_checks >= self.repeated
            and _waits(totals, totals.pool_wait + totals.health_check, self.least_harm)
        )
        return self._found("connection_churn", totals.connect) if constant or dying else None

    def _thread_queue(self) -> Finding | None:
        totals = self.totals
        queued = totals.executor_queue
        if (
            queued >= self.least_harm
            and share(queued, queued + totals.callers) >= limit.QUEUE_SHARE
            and per(queued, totals.acquires or totals.statements) >= limit.MEAN_QUEUE
        ):
            return self._found("thread_queue", 0)
        return None
