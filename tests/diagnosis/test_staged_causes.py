"""Every cause, staged on a real server in different sizes and on different stacks."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pooltrace.cli.views.html_report import page
from pooltrace.cli.views.screen import Screen
from pooltrace.cli.views.text_report import report_lines
from pooltrace.diagnosis.explain import CAUSES
from tests.diagnosis.staging import sql, staged_report, steady

QUICK = [sql(0.01)]
BLOCKER = [("lock", 0), ("idle", 0.8)]

STAGINGS = {
    "healthy": {
        "one request": steady((1, QUICK), seconds=0.001, size=10),
        "busy, with room": steady((6, [sql(0.02)]), size=8),
        "a growing pool": steady((12, QUICK), seconds=0.5, size=16, min_size=1, think=0.01),
        "async": steady((10, QUICK), stack="asyncpg", size=10, think=0.03),
        "holds between queries": steady((3, [sql(0.002), ("idle", 0.03)]), stack="django", size=6),
        "a few connects": steady((1, QUICK), stack="psycopg_without_pool", think=0.2),
    },
    "pool_too_small": {
        "2 connections": steady((12, [sql(0.02)]), size=2, timeout=0.1),
        "20 connections, no timeouts": steady((90, [sql(0.06)]), stack="asyncpg", size=20),
        "a pool that refuses": steady((8, [sql(0.03)]), stack="psycopg2", size=3),
        "3 workers, behind executors": steady((20, [sql(0.02)]), size=1, threads=5, processes=3),
    },
    "slow_queries": {
        "starving quick ones": steady((4, [sql(0.6)]), (4, QUICK), size=3, timeout=0.3),
        "nobody waits": steady((2, [sql(1.2)]), stack="aiomysql", size=10),
        "after a quiet time": {"phases": [(3, [(2, QUICK)]), (0.5, [(5, [sql(0.4)])])], "size": 2},
    },
    "lock_wait": {
        "known from timeouts": steady((1, BLOCKER), (3, [("lock_timeout", 0.2), ("lock", 0)]), size=8),
        "known from the server": steady(
            (12, [("lock", 0), sql(0.3)]), stack="sqlalchemy", size=6, probe=True
        ),
    },
    "slow_commit": {
        "starving": steady((8, [("slow_commit", 0.08)]), size=2),
        "nobody waits": steady((3, [sql(0.01), ("slow_commit", 0.4)]), stack="psycopg2", size=6),
    },
    "slow_read": {
        "starving": steady((8, [("read", 0.12)]), size=2),
        "nobody waits": steady((2, [("read", 0.7)]), stack="psycopg2", size=6),
    },
    "held_idle": {
        "in a transaction": steady((6, [sql(0.002), ("idle", 0.4)]), stack="sqlalchemy", size=2, timeout=0.3),
        "outside one": steady((60, [sql(0.005), ("idle", 0.1)]), stack="asyncpg", size=15),
    },
    "leak": {
        "kept": steady((3, [*QUICK, ("keep", 0.1)]), stack="asyncpg", size=3, timeout=0.3, seconds=3),
        "collected": steady((4, [*QUICK, ("drop", 0.3)]), size=12, timeout=0.3),
        "inside transactions, before anyone waits": steady(
            (1, [*QUICK, ("keep", 0.5)]), stack="sqlalchemy", size=30, think=0.1, leak_threshold=0.5
        ),
        "before the pool runs dry": steady((1, [("keep", 1)]), size=20, think=0.2, leak_threshold=0.3),
    },
    "cannot_connect": {
        "refused": steady((3, QUICK), server="refuses", size=2, timeout=0.3, seconds=1),
        "never answered": steady(
            (10, QUICK), server="silent", stack="psycopg_async", size=8, timeout=0.5, seconds=1
        ),
        "without a pool": steady((1, QUICK), server="refuses", stack="psycopg_without_pool", seconds=0.3),
    },
    "connection_churn": {
        "a null pool": steady((1, [sql(0.002)]), stack="psycopg_null_pool", seconds=3),
        "without a pool": steady((3, [sql(0)]), stack="pymysql", think=0.02, seconds=3),
    },
    "thread_queue": {
        "2 threads": steady((12, [sql(0.02)]), size=6, threads=2),
        "8 threads": steady((60, [sql(0.05)]), stack="psycopg2", size=12, threads=8),
    },
    "event_loop_blocked": {
        "long blocks": steady((1, [*QUICK, ("block", 0.5)]), (8, QUICK), stack="psycopg_async", size=2),
        "short blocks": steady((10, [*QUICK, ("block", 0.04)]), stack="asyncpg", size=10, think=0.05),
    },
}


@pytest.fixture(scope="module")
def reports(request, postgres, mysql, tmp_path_factory):
    """The loads mostly sleep, so the selected ones run side by side."""
    selected = [
        item.callspec.params
        for item in request.session.items
        if item.name.startswith("test_names_the_staged_cause")
    ]
    with ThreadPoolExecutor(5) as runner:
        started = {}
        for cause, way in ((each["cause"], each["way"]) for each in selected):
            load = STAGINGS[cause][way]
            server = mysql if "mysql" in load.get("stack", "") else postgres
            started[cause, way] = runner.submit(
                staged_report, load, server.dsn, tmp_path_factory.mktemp("run")
            )
        yield started


@pytest.mark.parametrize(("cause", "way"), [(cause, way) for cause in STAGINGS for way in STAGINGS[cause]])
def test_names_the_staged_cause(reports, cause, way):
    report = reports[cause, way].result()
    (pool,) = report["pools"]
    shown = "\n".join(report_lines(report, Screen()))
    assert pool["cause"] == cause, shown
    assert pool["evidence"]
    assert pool["advice"]
    assert cause == "pool_too_small" or not pool["bigger_pool_helps"]
    assert pool["headline"] in page(report)
    if cause in ("leak", "held_idle"):
        assert "load.py:" in " ".join(pool["evidence"]), shown
    if cause == "slow_queries":
        assert "Locks are not ruled out" in " ".join(pool["evidence"])
    if way == "collected":
        assert "lost" in {hold["outcome"] for hold in pool["timeline"]["holds"]}
    if way == "known from the server":
        assert "They waited most for the borrow at diagnosis/load.py" in " ".join(pool["evidence"]), shown


def test_every_cause_is_staged_at_least_twice():
    assert {cause for cause, ways in STAGINGS.items() if len(ways) >= 2} == set(CAUSES)
