"""The sums that describe one pool over a period of time. They add up across periods and processes."""

from dataclasses import dataclass

from pooltrace.model.activities import ACTIVITIES


@dataclass
class PeriodTotals:
    # Callers' seconds by activity, work in progress included.
    executor_queue: float = 0
    pool_wait: float = 0
    connect: float = 0
    health_check: float = 0
    execute: float = 0
    read: float = 0
    commit: float = 0
    release: float = 0
    idle_in_transaction: float = 0
    idle_held: float = 0

    # The part of those seconds in work that finished quickly. All the rest counts as slow, so that a
    # statement which never ends is slow too.
    quick_execute: float = 0
    quick_read: float = 0
    quick_commit: float = 0
    quick_idle: float = 0

    collected_idle: float = 0  # In borrows that the garbage collector ended.

    elapsed: float = 0  # Wall-clock seconds while the pool was in use, summed over processes.
    cpu: float = 0
    loop_watched: float = 0  # Seconds for which an event loop was watched.
    loop_blocked: float = 0
    probed: float = 0  # Seconds for which the server probe was sampling.
    probed_lock_wait: float = 0
    failed_lock_wait: float = 0  # In statements that ended with a lock timeout or a deadlock.
    connecting: float = 0  # Unlike `connect`, this includes the connects that a pool makes in the background.
    acquiring_while_connecting: float = 0  # In acquires, while the pool was opening a connection.
    waiting_while_unreachable: float = 0  # For a pool that had room, while its connects failed or hung.

    # Counts. The `refused_` ones are acquires that failed, by the reason.
    acquires: float = 0
    statements: float = 0
    slow_statements: float = 0
    transactions: float = 0
    slow_commits: float = 0
    slow_reads: float = 0
    slow_read_rows: float = 0
    timeouts: float = 0
    refused_unreachable: float = 0
    refused_unhealthy: float = 0
    refused_leaked: float = 0
    lock_errors: float = 0
    statement_timeouts: float = 0
    connects: float = 0
    failed_connects: float = 0
    reconnects: float = 0  # Connects beyond the most connections that were ever open at once.
    failed_checks: float = 0
    times_full: float = 0  # How many of the recorder's periodic checks found that the pool had been full.

    def __add__(self, other: "PeriodTotals") -> "PeriodTotals":
        theirs = vars(other)
        return PeriodTotals(**{name: value + theirs[name] for name, value in vars(self).items()})

    def __sub__(self, other: "PeriodTotals") -> "PeriodTotals":
        theirs = vars(other)
        return PeriodTotals(**{name: value - theirs[name] for name, value in vars(self).items()})

    def nonzero(self) -> dict[str, float]:
        return {name: round(value, 6) for name, value in vars(self).items() if value}

    @property
    def seconds(self) -> dict[str, float]:
        return {activity: round(getattr(self, activity), 6) for activity in ACTIVITIES}

    @property
    def database(self) -> float:
        return self.execute + self.read + self.commit

    @property
    def idle(self) -> float:
        return self.idle_in_transaction + self.idle_held

    @property
    def held(self) -> float:
        return self.database + self.idle

    @property
    def callers(self) -> float:
        """All of callers' time but the wait for a thread, which is often only an effect of the rest."""
        return self.pool_wait + self.connect + self.health_check + self.held + self.release

    @property
    def waiting_for_connects(self) -> float:
        """The part of `pool_wait` in which the pool was opening a connection, and so was not full."""
        return min(self.pool_wait, max(0.0, self.acquiring_while_connecting - self.connect))

    @property
    def waiting_for_returns(self) -> float:
        return self.pool_wait - self.waiting_for_connects

    @property
    def slow_execute(self) -> float:
        return max(0.0, self.execute - self.quick_execute)

    @property
    def slow_read(self) -> float:
        return max(0.0, self.read - self.quick_read)

    @property
    def slow_commit(self) -> float:
        return max(0.0, self.commit - self.quick_commit)

    @property
    def long_idle(self) -> float:
        return max(0.0, self.idle - self.quick_idle)


def share(part: float, whole: float) -> float:
    return min(1.0, part / whole) if whole > 0 else 0.0


def per(total: float, count: float) -> float:
    """A mean. Work in progress has seconds but no count yet, so the count is taken as at least one."""
    return total / max(1.0, count)
