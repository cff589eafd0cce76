"""Connections are opened again and again, or keep failing their health checks."""

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.causes.common import Case, Explanation, Finding
from pooltrace.diagnosis.figures import counted, duration
from pooltrace.diagnosis.history import History
from pooltrace.diagnosis.totals import PeriodTotals, share
from pooltrace.telemetry import catalogue

NAME = "connection_churn"


def find(case: Case) -> Finding | None:
    totals = case.totals
    # After a failed check a pool may pause, so callers wait although it has connections to spare.
    keeps_pausing = totals.failed_checks >= case.repeated and case.is_long_wait(
        totals.pool_wait + totals.health_check
    )
    if keeps_pausing or _keeps_reconnecting(case, limit.RECONNECT_SHARE):
        return case.finding(NAME, totals.connect)
    return None


def find_failed_checks(case: Case) -> Finding | None:
    """Most of the acquires that gave up did so because connections failed their checks."""
    totals = case.totals
    if share(totals.refused_unhealthy, totals.timeouts) >= limit.MOST:
        return case.finding(NAME, totals.connect + totals.health_check)
    return None


def find_costly_reconnects(case: Case) -> Finding | None:
    """To explain a starved pool, reconnecting must take a larger share of the time than `find` asks for."""
    return case.finding(NAME, case.totals.connect) if _keeps_reconnecting(case, limit.SLOW_SHARE) else None


def _keeps_reconnecting(case: Case, least_share: float) -> bool:
    totals = case.totals
    reconnecting = totals.connecting * share(totals.reconnects, totals.connects)
    uses = totals.acquires if case.facts.pooled else totals.connects
    return (
        min(totals.reconnects, uses) >= (1 if case.at_any_size else limit.RECONNECTS)
        and totals.reconnects >= limit.RECONNECT_RATE * totals.elapsed
        and share(reconnecting, reconnecting + totals.database) >= least_share
    )


def explain(history: History, totals: PeriodTotals) -> Explanation:
    evidence = [
        f"{counted(totals.connects, 'connection')} opened for {counted(totals.statements, 'statement')}: "
        f"{duration(totals.connecting)} connecting against {duration(totals.database)} in the database."
    ]
    reasons = history.counts[catalogue.DESTROYED.name].copy()
    del reasons["pool_closed"]
    if reasons:
        evidence.append(
            f"The pool discarded: {', '.join(f'{n:,} {why}' for why, n in reasons.most_common(3))}."
        )
    if totals.failed_checks:
        evidence.append(f"{counted(totals.failed_checks, 'health check')} failed.")
    headline = "Connections are opened again and again"
    if not history.pooled:
        return Explanation(
            headline,
            evidence,
            "No pool is in use, and one would help.",
            "Use a pool, or keep connections open between requests.",
        )
    return Explanation(
        headline,
        evidence,
        "No. It has to keep the connections it has.",
        "Make one pool and keep it. Raise its minimum size and connection lifetime, end transactions before "
        "returning, and find what closes connections.",
    )
