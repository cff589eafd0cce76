"""Names the root cause for one stretch of a pool's life.

Waiting is only ever a symptom. So the rules first look for what took the pool's connections away or
distorted the clock, then at what the connections were doing, and blame the pool's size last.
"""

from typing import NamedTuple

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.tally import Tally, per, share


class Setting(NamedTuple):
    """What is known of a pool beside its sums."""

    pooled: bool
    leaked_share: float = 0.0  # Of its slots, in the process that lost most.
    leaked_idle_share: float = 0.0  # Of its long idle time, in borrows that never came back.
    max_loop_lag: float = 0.0


class Finding(NamedTuple):
    cause: str
    harm: float  # Seconds that callers lost to it.
    failures: float  # Calls that failed because of it.


def judge(tally: Tally, setting: Setting, at_any_size: bool = False) -> Finding | None:
    """None is healthy. `at_any_size` labels a moment, which may be too small to be a finding alone."""
    return _Stretch(tally, setting, at_any_size).finding()


def is_starved(tally: Tally, least_harm: float = limit.LEAST_HARM) -> bool:
    return tally.timeouts > 0 or (
        tally.times_full > 0 and _waits(tally, tally.waiting_for_returns, least_harm)
    )


def _waits(tally: Tally, waited: float, least_harm: float) -> bool:
    return (
        waited >= least_harm
        and share(waited, tally.callers) >= limit.WAIT_SHARE
        and per(waited, tally.acquires) >= limit.MEAN_WAIT
    )


def lock_wait(tally: Tally) -> float:
    """Seconds known or presumed to have gone to locks."""
    if tally.lock_errors and share(tally.failed_lock_wait, tally.slow_execute) >= limit.LOCK_ERROR_SHARE:
        return max(tally.slow_execute, tally.probed_lock_wait)
    return min(tally.database, max(tally.probed_lock_wait, tally.failed_lock_wait))


class _Stretch:
    def __init__(self, tally: Tally, setting: Setting, at_any_size: bool) -> None:
        self.tally = tally
        self.setting = setting
        self.least_harm = 1e-3 if at_any_size else limit.LEAST_HARM
        self.repeated = 1 if at_any_size else limit.REPEATED
        self.least_reconnects = 1 if at_any_size else limit.RECONNECTS
        self.starved = is_starved(tally, self.least_harm)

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
        tally = self.tally
        if cause == "held_idle" and self.setting.leaked_idle_share >= limit.MOST:
            cause = "leak"
        return Finding(cause, seconds + tally.pool_wait + tally.executor_queue, failures + tally.timeouts)

    def _cannot_connect(self) -> Finding | None:
        tally = self.tally
        attempts = tally.connects + tally.failed_connects
        if tally.refused_unreachable and share(tally.refused_unreachable, tally.timeouts or 1) >= limit.MOST:
            return self._found(
                "cannot_connect", tally.connect, max(0, tally.refused_unreachable - tally.timeouts)
            )
        kept_waiting = tally.waiting_while_unreachable
        if share(kept_waiting, tally.pool_wait) >= limit.MOST and _waits(
            tally, kept_waiting, self.least_harm
        ):
            return self._found("cannot_connect", tally.connect)
        never_worked = tally.failed_connects > 0 and not tally.connects and not tally.held
        fails_often = (
            not self.setting.pooled  # A pool retries by itself, and its callers may notice nothing.
            and tally.failed_connects >= self.repeated
            and share(tally.failed_connects, attempts) >= limit.CONNECT_ERROR_RATE
        )
        hangs = (
            per(max(tally.connect, tally.connecting), attempts) >= limit.SLOW_CONNECT
            and share(tally.connect + tally.waiting_for_connects, tally.callers) >= limit.MOST
        )
        if never_worked or fails_often or hangs:
            return self._found("cannot_connect", tally.connect, tally.failed_connects)
        return None

    def _leak(self) -> Finding | None:
        tally = self.tally
        if not self.starved:
            return None
        # Slots that were lost in the end do not explain an earlier stretch in which they all worked.
        gone = self.setting.leaked_share >= limit.MOST and share(tally.database, tally.held) <= limit.MOST
        if gone or share(tally.refused_leaked, tally.timeouts) >= limit.MOST:
            return self._found("leak", 0)
        return None

    def _blocked_loop(self) -> Finding | None:
        tally, worst_lag = self.tally, self.setting.max_loop_lag
        blocked = share(tally.loop_blocked, tally.loop_watched)
        if blocked < limit.BLOCKED_LOOP_SHARE or tally.loop_blocked < self.least_harm:
            return None
        one_harmless_pause = tally.loop_blocked < 1.5 * worst_lag and tally.callers < tally.loop_blocked / 2
        slow_anyway = (
            blocked < limit.MOST
            and share(tally.slow_execute, tally.held) >= limit.MOST
            and per(tally.slow_execute, tally.slow_statements) > limit.LAGS_IN_A_STATEMENT * worst_lag > 0
        )
        if one_harmless_pause or slow_anyway:
            return None
        return self._found("event_loop_blocked", max(tally.loop_blocked, tally.held * blocked))

    def _slow_work(self) -> dict[str, float]:
        """Database seconds that were not quick work, by cause."""
        tally = self.tally
        locked = lock_wait(tally)
        work = {
            "slow_queries": tally.slow_execute,
            "slow_commit": tally.slow_commit,
            "slow_read": tally.slow_read,
        }
        slowest = max(work, key=work.__getitem__)
        if locked >= limit.MOST * work[slowest]:
            work["lock_wait"] = max(locked, work.pop(slowest))
        return work

    def _why_starved(self) -> Finding:
        tally = self.tally
        waste = self._slow_work() | {"held_idle": tally.long_idle}
        if share(tally.refused_unhealthy, tally.timeouts) >= limit.MOST:
            return self._found("connection_churn", tally.connect + tally.health_check)
        if share(sum(waste.values()), tally.held) >= limit.MOST:
            cause = max(waste, key=waste.__getitem__)
            return self._found(cause, waste[cause])
        if self.setting.leaked_share >= limit.MOST:  # The slots that are left do quick work.
            return self._found("leak", 0)
        return self._churn(limit.SLOW_SHARE) or self._found("pool_too_small", 0)

    def _failing_statements(self) -> Finding | None:
        tally = self.tally
        often = max(self.repeated, limit.ERROR_RATE * tally.statements)
        by_locks = lock_wait(tally) >= limit.MOST * tally.slow_execute
        if tally.lock_errors >= often and by_locks:
            return self._found("lock_wait", lock_wait(tally), tally.lock_errors)
        if tally.statement_timeouts >= often:
            cause = "lock_wait" if by_locks else "slow_queries"
            return self._found(cause, tally.slow_execute, tally.statement_timeouts)
        return None

    def _slow_database(self) -> Finding | None:
        work = self._slow_work()
        cause = max(work, key=work.__getitem__)
        slow = sum(work.values())
        if slow >= self.least_harm and share(slow, self.tally.database) >= limit.SLOW_SHARE:
            return self._found(cause, work[cause])
        return None

    def _idle_transactions(self) -> Finding | None:
        """Outside a transaction, an idle connection harms nobody until somebody waits for it."""
        tally = self.tally
        idle = tally.idle_in_transaction
        recurs = tally.transactions >= self.repeated
        if (
            idle >= self.least_harm
            and share(idle, tally.database + idle) >= limit.MOST
            and per(idle, tally.transactions)
            >= (limit.IDLE_TRANSACTION if recurs else limit.LONG_IDLE_TRANSACTION)
        ):
            return self._found("held_idle", idle)
        return None

    def _churn(self, least_share: float = limit.RECONNECT_SHARE) -> Finding | None:
        tally = self.tally
        reconnecting = tally.connecting * share(tally.reconnects, tally.connects)
        uses = tally.acquires if self.setting.pooled else tally.connects
        constant = (
            min(tally.reconnects, uses) >= self.least_reconnects
            and tally.reconnects >= limit.RECONNECT_RATE * tally.elapsed
            and share(reconnecting, reconnecting + tally.database) >= least_share
        )
        # After a failed check a pool may pause, with connections to spare.
        dying = (
            not self.starved
            and tally.failed_checks >= self.repeated
            and _waits(tally, tally.pool_wait + tally.health_check, self.least_harm)
        )
        return self._found("connection_churn", tally.connect) if constant or dying else None

    def _thread_queue(self) -> Finding | None:
        tally = self.tally
        queued = tally.executor_queue
        if (
            queued >= self.least_harm
            and share(queued, queued + tally.callers) >= limit.QUEUE_SHARE
            and per(queued, tally.acquires or tally.statements) >= limit.MEAN_QUEUE
        ):
            return self._found("thread_queue", 0)
        return None
