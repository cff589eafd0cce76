"""Callers fail or wait because attempts to connect fail or hang."""

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.causes.common import Case, Explanation, Finding
from pooltrace.diagnosis.figures import counted, duration
from pooltrace.diagnosis.history import History
from pooltrace.diagnosis.totals import PeriodTotals, per, share

NAME = "cannot_connect"


def find(case: Case) -> Finding | None:
    totals = case.totals
    refused = totals.refused_unreachable
    if refused and share(refused, totals.timeouts or 1) >= limit.MOST:
        return case.finding(NAME, totals.connect, max(0, refused - totals.timeouts))
    waited = totals.waiting_while_unreachable
    if share(waited, totals.pool_wait) >= limit.MOST and case.is_long_wait(waited):
        return case.finding(NAME, totals.connect)
    attempts = totals.connects + totals.failed_connects
    never_worked = totals.failed_connects > 0 and not totals.connects and not totals.held
    fails_often = (
        not case.facts.pooled  # A pool retries by itself, and its callers may notice nothing.
        and totals.failed_connects >= case.repeated
        and share(totals.failed_connects, attempts) >= limit.CONNECT_ERROR_RATE
    )
    hangs = (
        per(max(totals.connect, totals.connecting), attempts) >= limit.SLOW_CONNECT
        and share(totals.connect + totals.waiting_for_connects, totals.callers) >= limit.MOST
    )
    if never_worked or fails_often or hangs:
        return case.finding(NAME, totals.connect, totals.failed_connects)
    return None


def explain(history: History, totals: PeriodTotals) -> Explanation:
    attempts = totals.connects + totals.failed_connects
    if totals.failed_connects:
        errors = ", ".join(error for error, _ in history.connect_errors.most_common(3))
        evidence = f"{totals.failed_connects:,.0f} of {counted(attempts, 'connect')} failed: {errors}."
    elif totals.connects:
        evidence = f"Opening a connection took {duration(totals.connecting / attempts)} on average."
    else:
        evidence = "No attempt to open a connection was answered in time."
    return Explanation(
        "Connections cannot be opened",
        [evidence],
        "No. The pool cannot open the connections it is already allowed.",
        "Check that the server is up and reachable, the credentials, and the server's connection limit.",
    )
