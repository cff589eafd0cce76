"""What has to be noticed although nobody calls: overdue leases, abandoned reads, peaks that pass."""

from pooltrace import settings
from pooltrace.model import leaks, notices
from pooltrace.model.accounts import Account, accounts, all_accounts
from pooltrace.model.activities import READ
from pooltrace.model.pools import forget_pools
from pooltrace.model.sessions import postponed, run_postponed, sessions
from pooltrace.model.statements import book_for
from pooltrace.telemetry import names
from pooltrace.telemetry.clock import now

_SHORTEST_PEAK_WINDOW = 60.0
_INTERRUPTED_READ_GRACE = 1.0


def interval() -> float:
    return max(0.02, min(0.5, settings.current.leak_threshold / 4))


def tick(collection_interval: float) -> None:
    run_postponed()
    for account in all_accounts():
        for pool in account.pools.copy():
            leaks.find_overdue(pool)
        if account.pools:
            _slide_peaks(account, max(_SHORTEST_PEAK_WINDOW, 1.1 * collection_interval))
    _finish_abandoned_reads(_INTERRUPTED_READ_GRACE)
    notices.write()


def before_flush() -> None:
    run_postponed()
    _finish_abandoned_reads(0.0)


def before_exit() -> None:
    """End the spans that are still open, since a leaked lease is the root of its statements."""
    run_postponed()
    for session in sessions.copy().values():
        session.finish_results()
        if (lease := session.lease) is not None and lease.pool.leases.get(lease) is False:
            lease.pool.leases[lease] = True
            lease.report(
                moment := now(), lease.split(moment), {names.LEASE_LEAK: "held_at_exit"}, series=None
            )
    notices.write()


def forget_everything(keep_counters: bool) -> None:
    """After a fork or `uninstrument`. The hooks find pools and connections again as they are used."""
    for session in sessions.copy().values():
        session.retire()
    sessions.clear()
    postponed.clear()
    notices.forget()
    forget_pools()
    book_for.cache_clear()
    if not keep_counters:
        accounts.clear()


def _slide_peaks(account: Account, window: float) -> None:
    moment = now()
    pools = account.pools.copy()
    peak = moment, account.used_peak, account.pending_peak
    account.peaks.append(peak)
    account.used_peak = sum(len(pool.leases) for pool in pools)
    if account.pending_peak == peak[2]:
        account.pending_peak = 0
    while account.peaks[0][0] < moment - window:
        account.peaks.popleft()


def _finish_abandoned_reads(grace: float) -> None:
    moment = now()
    for session in sessions.copy().values():
        for read in session.reads.copy().values() if session.reads and session.activity != READ else ():
            if (read.interrupted and moment - read.end >= grace) or read.is_over():
                read.finish()
