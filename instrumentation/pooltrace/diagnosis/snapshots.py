"""Joins the snapshots of a run's processes into one history for each pool."""

import json
from collections import Counter
from pathlib import Path

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.history import History, Period, Run
from pooltrace.diagnosis.recording.saved import (
    EXHIBITS,
    SUMS,
    Exhibits,
    Key,
    OpenLease,
    SavedPool,
    Snapshot,
    Usage,
)
from pooltrace.diagnosis.totals import PeriodTotals, share


def read_run(folder: Path) -> Run:
    snapshots = [json.loads(path.read_bytes()) for path in sorted(folder.glob(f"*{SUMS}"))]
    exhibits = [
        each for path in sorted(folder.glob(f"*{EXHIBITS}")) for each in json.loads(path.read_bytes())
    ]
    return join(snapshots, exhibits)


def join(snapshots: list[Snapshot], exhibits: list[Exhibits]) -> Run:
    pools: dict[tuple[str, bool], History] = {}
    for snapshot in snapshots:
        for saved in snapshot["pools"]:
            key = saved["name"], saved["pooled"]
            _add_process(pools.setdefault(key, History(*key)), saved, snapshot["max_loop_lag"])
    for examples in exhibits:
        if history := pools.get((examples["name"], examples["pooled"])):
            history.requests += examples["requests"]
            timelines = [each for each in (history.timeline, examples["timeline"]) if each]
            history.timeline = max(timelines, key=lambda each: each["badness"]) if timelines else None
    # Unused pools are shown only if there is nothing else: threads that race to make Django's leave spares.
    used = [each for each in pools.values() if each.active]
    shown = used or [each for each in pools.values() if each.pooled]
    incomplete = sum(not snapshot.get("ended", True) for snapshot in snapshots)
    return Run(len(snapshots), sum(snapshot["faults"] for snapshot in snapshots), shown, incomplete)


def _add_process(history: History, saved: SavedPool, max_loop_lag: float) -> None:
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
        history.sites[_site(lease)].add(Usage(1, lease["held"], lease["held"], lease["idle"]))
    _add_leaks(history, saved)


def _add_leaks(history: History, saved: SavedPool) -> None:
    """Each process has its own pool, so its leaks are weighed against that pool's size."""
    abandoned = [lease for lease in saved["open"] if lease["abandoned"]] + saved["cut_off"]
    history.leaked.update(_site(lease) for lease in abandoned)

    collected = saved["counts"]["pooltrace.leaks"].get("collected", 0)
    if collected:
        # A borrow that was reported as overdue gets no second record when it is collected.
        # So those are counted as the ones that were reported, and are no longer open.
        still_open = Counter(_site(lease) for lease in saved["open"] if lease["reported"])
        for place, function, usage in saved["sites"]:
            if count := usage["collected"] + max(0, usage["unreturned"] - still_open[place, function]):
                history.leaked[place, function] += count

    size = (saved["limits"] and saved["limits"]["max_size"]) or saved["most_used"]
    # Some pools get a slot back when its connection is collected, and others lose it.
    history.leaked_share = max(history.leaked_share, share(len(abandoned) + saved["lost_slots"], size))
    history.abandoned_idle += sum(lease["idle_for"] for lease in abandoned)
    for_certain = collected + sum(lease["overdue"] for lease in abandoned)
    for_long = collected + sum(lease["idle_for"] >= limit.LEAST_HARM for lease in abandoned)
    history.is_leaking |= for_certain >= limit.REPEATED or (
        for_long > 1 and share(for_long, size) >= limit.MOST
    )


def _site(lease: OpenLease) -> Key:
    """JSON made the pair a list, which cannot be a key."""
    place, function = lease["site"]
    return place, function
