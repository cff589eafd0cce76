"""The application keeps connections, or transactions, while it does something else."""

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.causes import leak
from pooltrace.diagnosis.causes.common import Case, Explanation, Finding
from pooltrace.diagnosis.figures import duration, percent, short_place
from pooltrace.diagnosis.history import History
from pooltrace.diagnosis.totals import PeriodTotals, per, share

NAME = "held_idle"


def find_idle_transactions(case: Case) -> Finding | None:
    """An idle transaction keeps its locks, so it does harm even while nobody waits for the pool."""
    totals = case.totals
    idle = totals.idle_in_transaction
    recurs = totals.transactions >= case.repeated
    too_long = limit.IDLE_TRANSACTION if recurs else limit.LONG_IDLE_TRANSACTION
    if (
        idle >= case.least_harm
        and share(idle, totals.database + idle) >= limit.MOST
        and per(idle, totals.transactions) >= too_long
    ):
        return blame_idle_time(case, idle)
    return None


def blame_idle_time(case: Case, seconds: float) -> Finding:
    """It is a leak if most of the idle time was in borrows that never came back."""
    return case.finding(leak.NAME if case.facts.leaked_idle_share >= limit.MOST else NAME, seconds)


def explain(history: History, totals: PeriodTotals) -> Explanation:
    evidence = [
        f"Connections did nothing for {percent(totals.idle, totals.held)} of the time they were held, "
        f"{percent(totals.idle_in_transaction, totals.idle)} of that inside a transaction."
    ]
    for (place, _), usage in sorted(history.sites.items(), key=lambda item: -item[1].idle)[:1]:
        evidence.append(
            f"{short_place(place)} holds one idle for {duration(per(usage.idle, usage.count))} a borrow."
        )
    answer = "No. It would only hide this, with more idle sessions on the server."
    starved = Case(totals, history.facts).starved
    return Explanation(
        "The application holds connections without using them",
        evidence,
        answer if starved else "No. Nobody waits yet, but open transactions keep their locks.",
        "Commit and give the connection back before slow work, such as a call to another service, and "
        "before borrowing a second one. A connection that is kept for good, as for LISTEN, needs no pool.",
    )
