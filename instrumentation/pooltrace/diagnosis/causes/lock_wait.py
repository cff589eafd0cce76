"""Statements wait for locks. `slow_work.py` weighs that time against other slow work."""

from collections import defaultdict

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.causes.common import Case, Explanation, Finding, top_statement
from pooltrace.diagnosis.figures import counted, percent, short_place
from pooltrace.diagnosis.history import History
from pooltrace.diagnosis.totals import PeriodTotals, share

NAME = "lock_wait"


def seconds_locked(totals: PeriodTotals) -> float:
    """Seconds that are known or presumed to have gone to locks.

    A statement that gets its lock in the end looks merely slow. So where enough of the slow time
    ended in lock errors, all of it is put down to locks.
    """
    if totals.lock_errors and share(totals.failed_lock_wait, totals.slow_execute) >= limit.LOCK_ERROR_SHARE:
        return max(totals.slow_execute, totals.probed_lock_wait)
    return min(totals.database, max(totals.probed_lock_wait, totals.failed_lock_wait))


def find_errors(case: Case) -> Finding | None:
    """Statements often fail, and most of the slow time went to locks."""
    totals = case.totals
    locked = seconds_locked(totals)
    if locked < limit.MOST * totals.slow_execute:
        return None
    if case.is_frequent(totals.lock_errors):
        return case.finding(NAME, locked, totals.lock_errors)
    if case.is_frequent(totals.statement_timeouts):
        return case.finding(NAME, totals.slow_execute, totals.statement_timeouts)
    return None


def explain(history: History, totals: PeriodTotals) -> Explanation:
    evidence = []
    if totals.probed_lock_wait:
        locked = percent(totals.probed_lock_wait, totals.database)
        evidence.append(
            f"The server showed statements waiting for locks for about {locked} of database time."
        )
    if totals.lock_errors:
        evidence.append(f"{counted(totals.lock_errors, 'statement')} ended in a lock timeout or a deadlock.")
    blockers: defaultdict[str, float] = defaultdict(float)
    for blocker in (each for server in history.servers for each in server["blockers"]):
        site = blocker["site"]
        who = f"the borrow at {short_place(site)}" if site else f"server session {blocker['backend_id']}"
        blockers[who] += blocker["seconds"]
    if blockers:
        evidence.append(f"They waited most for {max(blockers, key=blockers.__getitem__)}.")
    hint = "" if history.servers else " POOLTRACE_SERVER_DSN names the blocker."
    return Explanation(
        "Statements are waiting for locks",
        evidence + top_statement(history),
        "No. More connections would queue for the same lock.",
        f"Shorten the transaction that holds the lock, and take locks in one order.{hint}",
    )
