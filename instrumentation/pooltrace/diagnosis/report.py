"""Makes the report from a run's histories. `report_format.py` describes its fields."""

from pooltrace.diagnosis.explain import explain
from pooltrace.diagnosis.figures import duration
from pooltrace.diagnosis.history import History, Run
from pooltrace.diagnosis.recording.histogram import Histogram
from pooltrace.diagnosis.recording.saved import KEPT
from pooltrace.diagnosis.report_format import (
    Holder,
    Incident,
    Limits,
    Percentiles,
    PoolReport,
    Report,
    Request,
    Statement,
    Timeline,
)
from pooltrace.diagnosis.verdict import Verdict, verdicts
from pooltrace.telemetry import catalogue

_LISTED = 10  # Call sites, and statements.


def build_report(run: Run, started: float, seconds: float) -> Report:
    """`started` is Unix time. Every other time in the report counts from it."""
    judged = [(history, verdicts(history)) for history in run.pools]
    judged.sort(key=lambda each: (each[1][0].severity, each[0].totals.callers), reverse=True)
    return {
        "started_at": started,
        "duration_seconds": seconds,
        "processes": run.processes,
        "incomplete_processes": run.incomplete,
        "agent_faults": run.faults,
        "pools": [_pool(history, found, started) for history, found in judged],
    }


def _pool(history: History, found: list[Verdict], started: float) -> PoolReport:
    worst, totals, holds = found[0], history.totals, history.histograms["hold"]
    told = explain(worst.finding.cause, history, worst.totals)
    incident = _incident(worst, started)
    if incident:
        told.evidence.insert(
            0,
            f"The trouble came between {duration(incident['start'])} and {duration(incident['end'])} "
            "into the run. These figures cover only the troubled moments.",
        )
    for other in found[1:]:
        headline = explain(other.finding.cause, history, other.totals).headline
        told.evidence.append(f"Also, with less harm: {headline.lower()} ({other.finding.cause}).")
    return {
        "name": history.name,
        "pooled": history.pooled,
        "cause": worst.finding.cause,
        "other_causes": [other.finding.cause for other in found[1:]],
        "headline": told.headline,
        "evidence": told.evidence,
        "bigger_pool": told.bigger_pool,
        "advice": told.advice,
        "bigger_pool_helps": told.bigger_pool.startswith("Yes"),
        "seconds": totals.seconds,
        "incident": incident,
        "processes": max(1, history.processes),
        **_limits(history),
        "active_seconds": history.active_seconds,
        "acquires": round(totals.acquires),
        "timeouts": round(totals.timeouts),
        "mean_hold_seconds": holds.total / holds.count if holds.count else None,
        "most_used": history.most_used,
        "most_waiting": history.most_waiting,
        "connects": round(totals.connects),
        "failed_connects": round(totals.failed_connects),
        "acquire_failures": dict(history.counts[catalogue.ACQUIRE_FAILURES.name]),
        "errors": dict(history.counts[catalogue.ERRORS.name]),
        "dirty_returns": dict(history.counts[catalogue.DIRTY_RETURNS.name]),
        "percentiles": {name: _percentiles(each) for name, each in history.histograms.items() if each.count},
        "holders": _holders(history),
        "statements": _statements(history),
        "timeline": _timeline(history, started),
        "requests": _requests(history, started),
    }


def _limits(history: History) -> Limits:
    if not history.pooled:
        return {"max_size": None, "acquire_timeout_seconds": None}
    return history.limits or {}


def _incident(verdict: Verdict, started: float) -> Incident | None:
    if not verdict.periods:
        return None
    start, end = verdict.periods[0].start - started, verdict.periods[-1].end - started
    return {"start": max(0.0, start), "end": end, "seconds": verdict.totals.seconds}


def _percentiles(histogram: Histogram) -> Percentiles:
    p50, p95, p99 = map(histogram.percentile, (50, 95, 99))
    return {"count": histogram.count, "p50": p50, "p95": p95, "p99": p99, "max": histogram.high}


def _holders(history: History) -> list[Holder]:
    ranked = sorted(
        history.sites.items(), key=lambda item: (history.leaked[item[0]], item[1].seconds), reverse=True
    )
    return [
        {
            "site": place,
            "function": function,
            "borrows": usage.count,
            "held_seconds": usage.seconds,
            "idle_seconds": usage.idle,
            "longest_seconds": usage.longest,
            "never_returned": history.leaked[place, function],
        }
        for (place, function), usage in ranked[:_LISTED]
    ]


def _statements(history: History) -> list[Statement]:
    ranked = sorted(history.statements.items(), key=lambda item: -item[1].seconds)
    return [
        {
            "summary": summary,
            "text": text,
            "calls": usage.count,
            "errors": usage.errors,
            "seconds": usage.seconds,
            "longest_seconds": usage.longest,
        }
        for (summary, text), usage in ranked[:_LISTED]
    ]


def _timeline(history: History, started: float) -> Timeline | None:
    if (timeline := history.timeline) is None:
        return None
    return {
        "start": timeline["start"] - started,
        "seconds": timeline["seconds"],
        "holds": timeline["holds"],
        "waits": timeline["waits"],
    }


def _requests(history: History, started: float) -> list[Request]:
    ranked = sorted(history.requests, key=lambda request: -request["seconds"])
    return [
        {**request, "start": request["start"] - started}
        for failed, kept in KEPT.items()
        for request in [each for each in ranked if each["failed"] == failed][:kept]
    ]
