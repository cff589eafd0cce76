"""The value of every counter and gauge, worked out when a reader asks."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from pooltrace.model.accounts import Account, all_accounts
from pooltrace.model.activities import ACTIVITIES, STATES
from pooltrace.model.errors import ERROR_KINDS
from pooltrace.model.leases import Lease
from pooltrace.model.pools import Limits
from pooltrace.model.refusals import REASONS
from pooltrace.telemetry import catalogue, names
from pooltrace.telemetry.catalogue import Metric
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.instance import sources
from pooltrace.telemetry.sources import Reading

DESTROY_REASONS = (
    "broken",
    "unhealthy",
    "expired",
    "idle",
    "overflow",
    "invalidated",
    "dirty",
    "pool_closed",
    "other",
)

_AccountReader = Callable[[Account], Iterable[Reading]]


def _counter(metric: Metric, attribute: str = "", values: Iterable[str] = ("",)) -> _AccountReader:
    """Every value exists from the start, so that the first increase can be seen."""
    return lambda account: [
        ({attribute: value} if attribute else {}, account.counts.get((metric.name, value), 0))
        for value in values
    ]


def _single(read: Callable[[Account], float]) -> _AccountReader:
    return lambda account: [({}, read(account))]


def _limits(account: Account) -> list[Limits]:
    return [limits for pool in account.pools.copy() if (limits := pool.limits())]


def _leases(account: Account) -> dict[Lease, bool]:
    return {lease: late for pool in account.pools.copy() for lease, late in pool.leases.copy().items()}


def _pending(account: Account) -> int:
    return sum(len(pool.waiting) for pool in account.pools.copy())


def _connections(account: Account) -> Iterator[Reading]:
    yield {names.CONNECTION_STATE: "idle"}, sum(limits.idle for limits in _limits(account))
    yield {names.CONNECTION_STATE: "used"}, len(_leases(account))


def _bounded(field: str, account: Account) -> Iterator[Reading]:
    """Absent where a pool has no such bound, and 0 once it has closed, so that it leaves sums at once."""
    values = [getattr(limits, field) for limits in _limits(account)]
    if None not in values:
        yield {}, sum(values)


def _max_size(account: Account) -> Iterator[Reading]:
    for _, value in _bounded("max_size", account):
        yield account.target.server_attributes, value


def _acquire_timeout(account: Account) -> Iterator[Reading]:
    for limits in _limits(account):
        if limits.timeout is not None:
            yield {}, float(limits.timeout)


def _time(account: Account) -> Iterator[Reading]:
    for activity, seconds in zip(ACTIVITIES, account.seconds_so_far(), strict=True):
        yield {names.ACTIVITY: activity}, seconds


def _age(moments: Iterable[float | None]) -> float:
    oldest = min((moment for moment in moments if moment is not None), default=None)
    return 0.0 if oldest is None else max(0.0, now() - oldest)


def _used_peak(account: Account) -> int:
    return max([account.used_peak, *(used for _, used, _ in account.peaks.copy())])


def _pending_peak(account: Account) -> int:
    return max(
        [account.pending_peak, _pending(account), *(pending for _, _, pending in account.peaks.copy())]
    )


_OF_EVERY_ACCOUNT: dict[Metric, _AccountReader] = {
    catalogue.TIME: _time,
    catalogue.ERRORS: _counter(catalogue.ERRORS, names.KIND, ERROR_KINDS),
    catalogue.CONNECTS: _counter(catalogue.CONNECTS, names.OUTCOME, ("ok", "failed")),
    catalogue.OLDEST_TRANSACTION: _single(
        lambda account: _age(session.transaction_since for session in account.sessions.copy())
    ),
}
_OF_POOLS: dict[Metric, _AccountReader] = {
    catalogue.CONNECTION_COUNT: _connections,
    catalogue.CONNECTION_MAX: _max_size,
    catalogue.IDLE_MIN: partial(_bounded, "min_idle"),
    catalogue.IDLE_MAX: partial(_bounded, "max_idle"),
    catalogue.ACQUIRE_TIMEOUT: _acquire_timeout,
    catalogue.PENDING: _single(_pending),
    catalogue.USED_PEAK: _single(_used_peak),
    catalogue.PENDING_PEAK: _single(_pending_peak),
    catalogue.OLDEST_LEASE: _single(lambda account: _age(lease.granted_at for lease in _leases(account))),
    catalogue.OVERDUE_LEASES: _single(lambda account: sum(_leases(account).values())),
    catalogue.TIMEOUTS: _counter(catalogue.TIMEOUTS),
    catalogue.VALIDATION_FAILURES: _counter(catalogue.VALIDATION_FAILURES),
    catalogue.ACQUIRE_FAILURES: _counter(catalogue.ACQUIRE_FAILURES, names.REASON, REASONS),
    catalogue.DESTROYED: _counter(catalogue.DESTROYED, names.REASON, DESTROY_REASONS),
    catalogue.DIRTY_RETURNS: _counter(catalogue.DIRTY_RETURNS, names.STATE, STATES[1:]),
    catalogue.LEAKS: _counter(catalogue.LEAKS, names.KIND, ("overdue", "collected")),
}


def readings_of(account: Account, metric: Metric) -> Iterable[Reading]:
    read = _OF_EVERY_ACCOUNT.get(metric) or (_OF_POOLS[metric] if account.pooled else None)
    return read(account) if read else ()


def _read(metric: Metric) -> Iterator[Reading]:
    for account in all_accounts():
        for attributes, value in readings_of(account, metric):
            yield {**account.attributes, **attributes}, value


def _ended_pools() -> set[str]:
    accounts = all_accounts()
    return {each.name for each in accounts} - {each.name for each in accounts if not each.has_ended}


def publish() -> None:
    sources.readers.update({metric: partial(_read, metric) for metric in _OF_EVERY_ACCOUNT | _OF_POOLS})
    sources.ended_pools = _ended_pools
