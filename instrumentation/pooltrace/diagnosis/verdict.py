"""Picks a pool's cause from its whole history, so that a quiet hour does not hide a bad minute."""

from collections import defaultdict
from typing import NamedTuple

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.causes import healthy, leak
from pooltrace.diagnosis.causes.common import Finding
from pooltrace.diagnosis.causes.rules import judge
from pooltrace.diagnosis.history import History, Period
from pooltrace.diagnosis.totals import PeriodTotals, share

HEALTHY = Finding(healthy.NAME, 0.0, 0.0)

_MINUTE = 60.0


class Verdict(NamedTuple):
    finding: Finding
    totals: PeriodTotals  # The totals that were judged.
    periods: list[Period]  # When the trouble came. Empty if the verdict is for the run as a whole.

    @property
    def severity(self) -> tuple[bool, bool, float]:
        finding = self.finding
        return finding != HEALTHY, finding.failures > 0, finding.harm + finding.failures


def verdicts(history: History) -> list[Verdict]:
    """One for each cause found, worst first."""
    found = _incidents(history)
    rest = history.totals - sum((each.totals for each in found.values()), PeriodTotals())
    finding = judge(rest, history.facts)
    if finding and finding.cause not in found and (not found or _matters(finding, history)):
        found[finding.cause] = Verdict(finding, rest, [])
    if history.is_leaking and leak.NAME not in found:
        found[leak.NAME] = Verdict(Finding(leak.NAME, 0.0, 0.0), history.totals, [])
    ranked = sorted(found.values(), key=lambda each: each.severity, reverse=True)
    if not ranked:
        return [Verdict(HEALTHY, history.totals, [])]
    # Where the trouble is most of the run, the evidence quotes the same totals as the rest of the report.
    worst, whole = ranked[0], judge(history.totals, history.facts)
    lasted = sum(period.end - period.start for period in worst.periods)
    widespread = share(lasted, history.active_seconds) >= limit.MOST
    if (
        whole
        and whole.cause == worst.finding.cause
        and (widespread or worst.finding.harm < limit.MOST * whole.harm)
    ):
        ranked[0] = Verdict(whole, history.totals, [])
    return ranked


def _incidents(history: History) -> dict[str, Verdict]:
    """Labels each troubled period with a cause, then judges the periods with the same label together."""
    alike: defaultdict[str, list[tuple[Period, float]]] = defaultdict(list)
    for _, period in sorted(history.troubled.items()):
        if label := judge(period.totals, history.facts, at_any_size=True):
            alike[label.cause].append((period, label.harm))
    found = {}
    for cause, labelled in alike.items():
        totals = sum((period.totals for period, _ in labelled), PeriodTotals())
        finding = judge(totals, history.facts)
        if finding is None or finding.cause != cause:
            continue
        worst_minute = max(
            sum(harm for other, harm in labelled if 0 <= other.start - period.start < _MINUTE)
            for period, _ in labelled
        )
        if worst_minute >= limit.INCIDENT_HARM or _matters(finding, history):
            found[cause] = Verdict(finding, totals, [period for period, _ in labelled])
    return found


def _matters(finding: Finding, history: History) -> bool:
    """Whether it made calls fail, or cost a fair share of the whole run's time."""
    return finding.failures > 0 or share(finding.harm, history.totals.callers) >= limit.INCIDENT_SHARE
