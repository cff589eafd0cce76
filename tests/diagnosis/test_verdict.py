"""Runs too long to stage. Their records are made up, and go through the real watch and verdict."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pooltrace.diagnosis import thresholds
from pooltrace.diagnosis.recording.histogram import Histogram
from pooltrace.diagnosis.recording.saved import SUMS
from pooltrace.diagnosis.recording.watch import Watch
from pooltrace.diagnosis.recording.worst_requests import WorstRequests
from pooltrace.diagnosis.report import build_report
from pooltrace.diagnosis.snapshots import read_run
from pooltrace.diagnosis.totals import PeriodTotals
from pooltrace.model.activities import EXECUTE, IDLE_HELD, POOL_WAIT
from pooltrace.model.reducer.stats import PoolStats
from pooltrace.telemetry import names
from pooltrace.telemetry.clock import wall_ns
from pooltrace.telemetry.records import Parent, Record, SpanTemplate
from pooltrace.telemetry.series import SeriesRegistry
from tests.support.programs import environment

NO_TRACE = Parent(0, 0, False)
CALM = {"requests": 10, "query": 0.05}
STEP = 2.0


class Process:
    def __init__(self):
        self.stats = PoolStats("main", True, SeriesRegistry().series_for)
        self.watch = Watch(self.stats)
        self.moment = 0.0

    def live(self, seconds, requests, query, wait=0.0, idle=0.0, statement="SELECT"):
        """`requests` come in each step."""
        for _ in range(round(seconds / STEP)):
            self.moment = end = self.moment + STEP
            for phase, length, split in (
                ("acquire", wait, None),
                ("execute", query, None),
                ("lease", query + idle, (query + idle, query, 0.0, idle)),
            ):
                template = SpanTemplate(phase, self.stats, {}, name=statement)
                self.watch.aggregator.add(
                    template, [Record(template, NO_TRACE, end - length, end, length, 1, split)] * requests
                )
            for activity, length in ((POOL_WAIT, wait), (EXECUTE, query), (IDLE_HELD, idle)):
                self.stats.seconds[activity] += requests * length
            self.watch.aggregator.timeline.trim()
            self.watch.look(end, PeriodTotals(elapsed=STEP), None)
        return self

    def snapshot(self):
        return json.dumps({"pools": [self.watch.saved(self.moment)], "max_loop_lag": 0, "faults": 0})


def judged(folder, *processes):
    for number, process in enumerate(processes):
        (folder / f"{number}{SUMS}").write_text(process.snapshot())
    (pool,) = build_report(read_run(folder), wall_ns(0) / 1e9, processes[0].moment)["pools"]
    return pool


@pytest.mark.parametrize(
    ("cause", "minute"),
    [
        ("pool_too_small", {"requests": 40, "query": 0.05, "wait": 0.1}),
        ("slow_queries", {"requests": 2, "query": 1.0}),
        # The waits dwarf the whole hour's work, and nearly all of that work is quick.
        ("slow_queries", {"requests": 4, "query": 0.5, "wait": 20.0}),
        ("held_idle", {"requests": 4, "query": 0.01, "idle": 0.5, "wait": 20.0}),
    ],
)
def test_one_bad_minute_in_a_quiet_hour(tmp_path, cause, minute):
    pool = judged(tmp_path, Process().live(1800, **CALM).live(60, **minute).live(1740, **CALM))
    assert (pool["cause"], pool["other_causes"]) == (cause, [])
    assert pool["incident"]["start"] == pytest.approx(1800, abs=STEP)
    assert pool["incident"]["end"] == pytest.approx(1860, abs=STEP)


def test_one_troubled_worker_among_eight(tmp_path):
    troubled = Process().live(120, requests=4, query=0.01, idle=0.2, wait=0.2)
    pool = judged(tmp_path, troubled, *(Process().live(120, **CALM) for _ in range(7)))
    assert (pool["cause"], pool["processes"]) == ("held_idle", 8)


def test_of_two_incidents_the_worse_is_named_and_the_other_mentioned(tmp_path):
    process = Process().live(60, requests=2, query=1.0).live(300, **CALM)
    pool = judged(tmp_path, process.live(60, requests=40, query=0.05, wait=1.0))
    assert (pool["cause"], pool["other_causes"]) == ("pool_too_small", ["slow_queries"])


def test_scattered_hiccups_in_a_long_run_are_healthy(tmp_path):
    process = Process()
    for _ in range(30):
        process.live(120, **CALM).live(STEP, requests=1, query=0.8)
    assert judged(tmp_path, process)["cause"] == "healthy"


def test_a_snapshot_stops_growing():
    process, sizes = Process(), []
    for _ in range(2):
        for _ in range(700):
            process.live(STEP, requests=2, query=1.0, wait=1.0, statement=f"SELECT {process.moment}")
        sizes.append(len(process.snapshot()))
    assert sizes[1] < 1.05 * sizes[0] < 50_000
    assert len(process.watch.aggregator.statements) <= 500


def test_a_slow_request_keeps_its_early_spans_in_a_busy_process():
    stats, requests = PoolStats("main", True, SeriesRegistry().series_for), WorstRequests()
    acquire, lease = (SpanTemplate(phase, stats, {}) for phase in ("acquire", "lease"))

    def record(template, trace_id, start, end):
        return Record(template, Parent(trace_id, 0, False), start, end, end - start)

    requests.add([record(acquire, 1, 0.0, 0.0001)], suspects=set(), running={1})
    for other in range(2, 200):
        requests.add([record(lease, other, other, other + 0.5)], suspects={other}, running={1})
    requests.add([record(lease, 1, 0.0001, 200.0)], suspects=set(), running=set())
    worst, *others = requests.saved(stats)
    assert [span["name"] for span in worst["spans"]] == [
        names.SPAN_NAMES[each] for each in ("acquire", "lease")
    ]
    assert len(others) == 2


@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(1e-5, 1e4), min_size=1), st.sampled_from([1, 50, 95, 99, 100]), st.integers())
def test_percentiles_are_within_two_percent_however_the_values_were_split(values, percent, seed):
    joined, cut = Histogram(), random.Random(seed).randint(0, len(values))
    for part in (values[:cut], values[cut:]):
        (own := Histogram()).add(sorted(part))
        joined.add_saved(json.loads(json.dumps(own.saved())))
    exact = sorted(values)[-(-len(values) * percent // 100) - 1]
    assert joined.percentile(percent) == pytest.approx(exact, rel=0.02)
    assert (joined.count, joined.high) == (len(values), max(values))


def test_the_manual_lists_every_threshold():
    manual = (Path(__file__).parents[2] / "docs/report.md").read_text()
    listed = {name: float(value) for name, value in re.findall(r"^\| `([A-Z_]+)` \| ([\d.]+)", manual, re.M)}
    assert listed == {name: value for name, value in vars(thresholds).items() if name.isupper()}


def test_making_a_report_imports_none_of_the_running_agent():
    program = "import sys, pooltrace.diagnosis.report, pooltrace.diagnosis.snapshots; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], env=environment(), text=True).split()
    assert [name for name in loaded if name.startswith("pooltrace.model.")] == ["pooltrace.model.activities"]
