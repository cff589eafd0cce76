"""Joins the snapshots of a run's processes into one history for each pool."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.histogram import Histogram
from pooltrace.diagnosis.history import PoolFacts
from pooltrace.diagnosis.recording.saved import EXHIBITS, SUMS, Key, Usage
from pooltrace.diagnosis.totals import PeriodTotals, share


class Period(NamedTuple):
    start: float
    end: float
    totals: PeriodTotals


@dataclass
class History:
    name: str
    pooled: bool
    processes: int = 0
    limits: dict[str, Any] = field(default_factory=dict)  # Empty where the pool closed before any look.
    active: tuple[float, float] | None = None
    most_used: int = 0
    most_waiting: int = 0
    totals: PeriodTotals = field(default_factory=PeriodTotals)
    troubled: dict[int, Period] = field(default_factory=dict)
    counts: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    histograms: defaultdict[str, Histogram] = field(default_factory=lambda: defaultdict(Histogram))
    sites: defaultdict[Key, Usage] = field(default_factory=lambda: defaultdict(Usage))
    statements: defaultdict[Key, Usage] = field(default_factory=lambda: defaultdict(Usage))
    connect_errors: Counter[str] = field(default_factory=Counter)
    leaked: Counter[Key] = field(default_factory=Counter)  # Collected or abandoned, by call site.
    leaked_share: float = 0.0
    abandoned_idle: float = 0.0
    is_leaking: bool = False  # Plainly so, whether or not anyone has had to wait yet.
    max_loop_lag: float = 0.0
    servers: list[dict[str, Any]] = field(default_factory=list)
    timeline: dict[str, Any] | None = None
    requests: list[dict[str, Any]] = field(default_factory=list)

    @property
    def facts(self) -> PoolFacts:
        leaked_idle = share(self.abandoned_idle + self.totals.collected_idle, self.totals.long_idle)
        return PoolFacts(self.pooled, self.leaked_share, leaked_idle, self.max_loop_lag)

    @property
    def max_size(self) -> int | None:
        return self.limits.get("max_size")

    @property
    def active_seconds(self) -> float:
        return self.active[1] - self.active[0] if self.active else 0.0


class Run(NamedTuple):
    processes: int
    faults: int
    pools: list[History]
    incomplete: int = 0  # Processes without a last save: killed, or still running.


def read_run(folder: Path) -> Run:
    pools: dict[tuple[str, bool], History] = {}
    snapshots = [json.loads(path.read_bytes()) for path in sorted(folder.glob(f"*{SUMS}"))]
    for snapshot in snapshots:
        for saved in snapshot["pools"]:
            key = saved["name"], saved["pooled"]
            _add_process(pools.setdefault(key, History(*key)), saved, snapshot["max_loop_lag"])
    for path in sorted(folder.glob(f"*{EXHIBITS}")):
        for saved in json.loads(path.read_bytes()):
            if history := pools.get((saved["name"], saved["pooled"])):
                history.requests += saved["requests"]
                timelines = filter(None, (history.timeline, saved["timeline"]))
                history.timeline = max(timelines, key=lambda each: each["badness"], default=None)
    # Threads that race to make Django's pool leave spare ones, which are never opened.
    used = [each for each in pools.values() if each.active] or [
        each for each in pools.values() if each.pooled
    ]
    incomplete = sum(not snapshot.get("ended", True) for snapshot in snapshots)
    return Run(len(snapshots), sum(snapshot["faults"] for snapshot in snapshots), used, incomplete)


def _add_process(history: History, saved: dict[str, Any], max_loop_lag: float) -> None:
    totals = PeriodTotals(**saved["tally"])
    history.totals += totals
    # A server's parent process may make a pool and leave the work to its children.
    history.processes += bool(totals.callers)
    if (limits := saved["limits"]) and (
        not history.limits or (limits["max_size"] or 0) > (history.max_size or 0)
    ):
        history.limits = limits
    if active := saved["active"]:
        first, last = history.active or active
        history.active = min(first, active[0]), max(last, active[1])
    history.most_used = max(history.most_used, saved["most_used"])
    history.most_waiting = max(history.most_waiting, saved["most_waiting"])
    history.max_loop_lag = max(history.max_loop_lag, max_loop_lag)
    history.connect_errors.update(saved["connect_errors"])
    history.servers += filter(None, [saved["server"]])
    for key, start, end, sums in saved["troubled"]:
        known = history.troubled.get(key, Period(start, end, PeriodTotals()))
        history.troubled[key] = Period(
            min(start, known.start), max(end, known.end), known.totals + PeriodTotals(**sums)
        )
    for metric, counts in saved["counts"].items():
        history.counts[metric].update(counts)
    for name, histogram in saved["histograms"].items():
        history.histograms[name].add_saved(histogram)
    for summary, text, usage in saved["statements"]:
        history.statements[summary, text].add(Usage(**usage))
    for summary, text, seconds in saved["running"]:
        history.statements[summary, text].add(Usage(1, seconds, seconds))
    for place, function, usage in saved["sites"]:
        history.sites[place, function].add(Usage(**usage))
    for lease in saved["open"]:
        history.sites[tuple(lease["site"])].add(Usage(1, lease["held"], lease["held"], lease["idle"]))
    _add_leaks(history, saved)


def _add_leaks(history: History, saved: dict[str, Any]) -> None:
    """Slots belong to one process, so leaks are weighed for each."""
    abandoned = [lease for lease in saved["open"] if lease["abandoned"]] + saved["cut_off"]
    history.leaked.update(tuple(lease["site"]) for lease in abandoned)

    collected = saved["counts"]["pooltrace.leaks"].get("collected", 0)
    if collected:
        # One that was overdue first has no record of its collection: it is reported, yet no longer open.
        still_open = Counter(tuple(lease["site"]) for lease in saved["open"] if lease["reported"])
        for place, function, usage in saved["sites"]:
            if count := usage["collected"] + max(0, usage["unreturned"] - still_open[place, function]):
                history.leaked[place, function] += count

    size = (saved["limits"] or {}).get("max_size") or saved["most_used"]
    # Some pools get a slot back when its connection is collected, and others lose it.
    history.leaked_share = max(history.leaked_share, share(len(abandoned) + saved["lost_slots"], size))
    history.abandoned_idle += sum(lease["idle_for"] for lease in abandoned)
    for_certain = collected + sum(lease["overdue"] for lease in abandoned)
    for_long = collected + sum(lease["idle_for"] >= limit.LEAST_HARM for lease in abandoned)
    history.is_leaking |= for_certain >= limit.REPEATED or (
        for_long > 1 and share(for_long, size) >= limit.MOST
    )
