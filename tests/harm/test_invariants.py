"""Whatever the order of borrows, failures, cancellations and collections, the numbers stay sound."""

import asyncio
import contextlib
import gc
import logging
import random
import sys
import threading
import time

import psycopg
import psycopg_pool
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pooltrace.telemetry import catalogue
from tests.support.agent import runtime, wait_until

SIZE = 3
HELD = ("execute", "read", "commit", "idle_in_transaction", "idle_held")


class Watcher:
    """Reads every counter and gauge, as a reader would at any moment."""

    def __init__(self):
        self.latest = {}
        self.violations = []

    def look(self):
        for metric, read in list(runtime().sources.readers.items()):
            for attributes, value in read():
                key = metric.name, *attributes.values()
                floor = self.latest.get(key, 0) if metric.kind == "counter" else 0
                if value < floor:
                    self.violations.append((key, floor, value))
                self.latest[key] = value

    @contextlib.contextmanager
    def all_the_time(self):
        stop = threading.Event()

        def keep_looking():
            while not stop.wait(0.002):
                self.look()
                gc.collect(0)

        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-5)
        thread = threading.Thread(target=keep_looking)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            sys.setswitchinterval(interval)
        assert self.violations == []


def assert_all_adds_up(agent, attempts):
    """Every borrow has its spans, and each second stands once in the spans and once in the counter."""
    acquires, leases, seconds = agent.spans("acquire"), agent.spans("lease"), agent.seconds()
    assert len(acquires) == attempts == agent.value("db.client.connection.wait_time")
    assert len(leases) == sum(span.status_code != "ERROR" for span in acquires)
    assert len(leases) == len(agent.spans("release")) + agent.value("pooltrace.leaks", kind="collected")
    held = sum(span.attributes["pooltrace.lease.held_seconds"] for span in leases)
    # A collection that races with a change of activity may run a moment ahead, and stays there.
    assert sum(seconds[activity] for activity in HELD) == pytest.approx(held, rel=0.02)
    assert seconds["pool_wait"] == pytest.approx(sum(span.duration for span in acquires), rel=0.02)
    known = {span.span_id for span in agent.spans()}
    assert {span.parent_span_id for span in agent.spans()} <= known | {""}
    assert agent.value("db.client.connection.count", state="used") == 0
    assert agent.value("db.client.connection.pending_requests") == 0


STATEMENTS = ("SELECT generate_series(1, 5)", "SELECT 1 / 0", "COMMIT", "SELECT pg_sleep(0.002)")


def test_any_sequence_of_steps(agent, postgres, caplog):
    caplog.set_level(logging.ERROR, "psycopg.pool")  # A captured warning would keep its connection alive.
    attempts, watcher = [], Watcher()

    class Steps(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.pool = psycopg_pool.ConnectionPool(postgres.dsn, min_size=SIZE, name="main", open=True)
            self.pool.wait()
            self.held, self.cursors, self.slots = [], [], SIZE

        holding = precondition(lambda self: self.held)
        which = st.integers(0, SIZE)

        def pick(self, which):
            return self.held[which % len(self.held)]

        @rule()
        def borrow(self):
            attempts.append(1)
            with contextlib.suppress(psycopg_pool.PoolTimeout, psycopg_pool.PoolClosed):
                self.held.append(self.pool.getconn(timeout=30 if len(self.held) < self.slots else 0.002))

        @holding
        @rule(which=which, sql=st.sampled_from(STATEMENTS))
        def execute(self, which, sql):
            with contextlib.suppress(psycopg.Error):
                self.cursors.append(self.pick(which).execute(sql))

        @precondition(lambda self: self.cursors)
        @rule(which=which, how=st.sampled_from(["fetchone", "fetchall", "close"]))
        def fetch(self, which, how):
            with contextlib.suppress(psycopg.Error):
                getattr(self.cursors[which % len(self.cursors)], how)()

        @holding
        @rule(which=which, how=st.sampled_from(["commit", "rollback", "close"]))
        def end(self, which, how):
            with contextlib.suppress(psycopg.Error):
                getattr(self.pick(which), how)()

        @holding
        @rule(which=which)
        def give_back(self, which):
            self.pool.putconn(self.held.pop(which % len(self.held)))

        @holding
        @rule()
        def drop(self):
            self.cursors.clear()
            self.held.pop()
            self.slots -= 1
            wait_until(lambda: self.used() == len(self.held) or (gc.collect() and False))

        @precondition(lambda self: len(self.held) > 1)
        @rule()
        def close_the_pool(self):
            self.pool.close()

        @staticmethod
        def used():
            counts = runtime().reducer.read(catalogue.CONNECTION_COUNT)
            return sum(value for attributes, value in counts if "used" in attributes.values())

        @invariant()
        def numbers_are_sound(self):
            watcher.look()
            assert (self.used(), watcher.violations) == (len(self.held), [])

        def teardown(self):
            while self.held:
                self.give_back(0)
            self.pool.close()

    options = {"max_examples": 20, "stateful_step_count": 40, "suppress_health_check": list(HealthCheck)}
    run_state_machine_as_test(Steps, settings=settings(derandomize=True, deadline=None, **options))
    assert_all_adds_up(agent, len(attempts))


@pytest.mark.parametrize("seed", range(2))
def test_threads(agent, postgres, seed):
    def work(choices):
        for _ in range(60):
            with (
                contextlib.suppress(psycopg.Error),
                pool.connection(choices.choice([0.001, 5])) as connection,
            ):
                for sql in choices.choices(STATEMENTS, k=3):
                    next(connection.execute(sql))
                    time.sleep(choices.random() / 1000)

    with psycopg_pool.ConnectionPool(postgres.dsn, min_size=SIZE) as pool, Watcher().all_the_time():
        threads = [threading.Thread(target=work, args=(random.Random(f"{seed} {n}"),)) for n in range(6)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert_all_adds_up(agent, 360)


@pytest.mark.parametrize("seed", range(2))
def test_tasks_cancelled_at_any_point(agent, postgres, seed):
    choices, started = random.Random(seed), []

    async def work(pool):
        started.append(1)
        async with pool.connection() as connection, connection.transaction():
            async for _ in await connection.execute("SELECT generate_series(1, 3), pg_sleep(0.001)"):
                await asyncio.sleep(0)

    async def cancel_after_some_turns(pool):
        for _ in range(30):
            task = asyncio.create_task(work(pool))
            for _ in range(choices.randrange(choices.choice([5, 50, 500]))):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def main():
        async with psycopg_pool.AsyncConnectionPool(postgres.dsn, min_size=SIZE) as pool:
            await pool.wait()
            await asyncio.gather(*[cancel_after_some_turns(pool) for _ in range(5)])

    with Watcher().all_the_time():
        asyncio.run(main())
    gc.collect()
    assert agent.value("pooltrace.errors", kind="cancelled") > 0
    assert_all_adds_up(agent, len(started))
