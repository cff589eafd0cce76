"""Connections are borrowed and never returned."""

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.causes.common import Case, Explanation, Finding
from pooltrace.diagnosis.figures import counted, short_place
from pooltrace.diagnosis.history import History
from pooltrace.diagnosis.totals import PeriodTotals, share
from pooltrace.telemetry import catalogue

NAME = "leak"


def find(case: Case) -> Finding | None:
    totals = case.totals
    if not case.starved:
        return None
    # Leaks are known only for the whole run. They do not explain a period in which the connections worked.
    gone = case.facts.leaked_share >= limit.MOST and share(totals.database, totals.held) <= limit.MOST
    if gone or share(totals.refused_leaked, totals.timeouts) >= limit.MOST:
        return case.finding(NAME)
    return None


def find_lost_slots(case: Case) -> Finding | None:
    """The pool lost most of its slots, and those that are left cannot keep up even with quick work."""
    return case.finding(NAME) if case.facts.leaked_share >= limit.MOST else None


def explain(history: History, totals: PeriodTotals) -> Explanation:
    evidence = [
        f"{counted(count, 'connection')} borrowed at {short_place(place)} never came back."
        for (place, _), count in history.leaked.most_common(3)
    ]
    leaks = history.counts[catalogue.LEAKS.name]
    if leaks["collected"]:
        evidence.append(f"The garbage collector found {counted(leaks['collected'], 'borrowed connection')}.")
    if leaks["overdue"]:
        evidence.append(f"{counted(leaks['overdue'], 'borrow')} stayed idle past POOLTRACE_LEAK_THRESHOLD.")
    return Explanation(
        "Connections are borrowed and not returned",
        evidence,
        "No. It would only run dry later.",
        "Borrow in a with block, or use try and finally. Look at early returns and errors.",
    )
