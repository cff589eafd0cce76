"""Statements take long, or time out. `slow_work.py` weighs them against other slow work."""

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.causes.common import Case, Explanation, Finding, top_statement
from pooltrace.diagnosis.figures import counted, duration, percent
from pooltrace.diagnosis.history import History
from pooltrace.diagnosis.totals import PeriodTotals

NAME = "slow_queries"


def find_timeouts(case: Case) -> Finding | None:
    totals = case.totals
    if case.is_frequent(totals.statement_timeouts):
        return case.finding(NAME, totals.slow_execute, totals.statement_timeouts)
    return None


def explain(history: History, totals: PeriodTotals) -> Explanation:
    evidence = [
        f"Slow statements ({duration(limit.SLOW_STATEMENT)} or more, or timed out) took "
        f"{percent(totals.slow_execute, totals.held)} of the time on connections.",
        *top_statement(history),
    ]
    if totals.statement_timeouts:
        evidence.append(f"{counted(totals.statement_timeouts, 'statement')} timed out.")
    if totals.probed:
        locked = percent(totals.probed_lock_wait, totals.database)
        evidence.append(f"The server showed them waiting for locks {locked} of the time.")
    else:
        evidence.append("Locks are not ruled out: set POOLTRACE_SERVER_DSN to ask the server.")
    return Explanation(
        "Statements are slow",
        evidence,
        "No. It would run more slow statements at once.",
        "Run EXPLAIN on the slowest statements. Set a statement timeout, or give them a pool of their own.",
    )
