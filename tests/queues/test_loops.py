"""Event-loop lag, on asyncio's loop and on uvloop."""

import asyncio
import gc
import threading
import time
import warnings
import weakref

import psycopg
import pytest
import uvloop

from pooltrace.model import loops
from tests.support.agent import runtime, wait_until
from tests.support.stopwatch import Stopwatch, lasted

LAG = "pooltrace.event_loop.lag"


def findings():
    return runtime().loops.findings()._asdict()


@pytest.fixture(params=[asyncio.SelectorEventLoop, uvloop.Loop], ids=["asyncio", "uvloop"])
def new_loop(request, agent, monkeypatch):
    monkeypatch.setattr(loops, "INTERVAL", loops.REPORT_INTERVAL)
    return request.param


@pytest.fixture
def run(new_loop, use_database):
    loop = new_loop()
    loop.run_until_complete(use_database())
    yield loop.run_until_complete
    loop.close()


@pytest.fixture
def use_database(agent, postgres):
    psycopg.connect(postgres.dsn).close()  # The agent's first use is slow.

    async def use():
        async with await psycopg.AsyncConnection.connect(postgres.dsn) as connection:
            await connection.execute("select 1")

    return use


def test_blocked_time_is_told_from_waiting(agent, run):
    """A busy machine can stall the loop, or the agent's thread, so each is tried until it is clean."""

    async def blocked_in(pause):
        with Stopwatch() as watch:
            before = findings()["blocked_seconds"]
            await asyncio.sleep(0.03)  # The callback that asking has just sent must not see the pause.
            await pause(0.2)
            await asyncio.sleep(0)
            found = findings()["blocked_seconds"] - before
        return found, watch.seconds

    async def block(seconds):
        time.sleep(seconds)

    with Stopwatch() as whole:
        before = findings()
        for _ in range(3):
            wait_until(lambda: run(blocked_in(asyncio.sleep))[0] == 0)
            blocked, measured = wait_until(lambda: (each := run(blocked_in(block)))[0] > 0.15 and each)
            assert blocked <= measured
        found = findings()
    assert lasted(found["watched_seconds"] - before["watched_seconds"], 1.2, whole.seconds)
    assert 0.15 < found["max_lag_seconds"] < found["blocked_seconds"]
    assert agent.value(LAG) == found["max_lag_seconds"]


def test_a_block_shows_while_it_lasts(agent, run):
    async def main():
        wait_until(lambda: agent.value(LAG) > 0.3)
        return findings()

    assert run(main())["blocked_seconds"] > 0.3


def test_a_call_that_holds_the_interpreter_is_a_block(run):
    async def main():
        size = took = 0
        while took < 0.4:
            await asyncio.sleep(0.05)
            size, start = 2 * size + 10**7, time.perf_counter()
            sum(range(size))
            took = time.perf_counter() - start
        await asyncio.sleep(0.05)
        return took

    took = run(main())
    assert findings()["max_lag_seconds"] > 0.75 * took


def test_a_stopped_loop_is_not_blocked(run):
    async def stop_with_a_callback_waiting():
        await asyncio.sleep(0.03)
        asyncio.get_running_loop().call_soon(asyncio.get_running_loop().call_soon, time.sleep, 0.03)

    async def be_watched():
        watched = findings()["watched_seconds"]
        while findings()["watched_seconds"] < watched + 0.05:
            await asyncio.sleep(0.01)

    run(stop_with_a_callback_waiting())
    before = findings()
    time.sleep(0.7)
    with Stopwatch() as running:
        run(be_watched())
        after = findings()
    assert after["max_lag_seconds"] <= max(before["max_lag_seconds"], running.seconds)
    assert lasted(after["watched_seconds"] - before["watched_seconds"], 0.05, running.seconds)


def test_the_application_sees_nothing(new_loop, use_database, caplog):
    async def main():
        await use_database()
        while not findings()["watched_seconds"] > 0.05:
            await asyncio.sleep(0.01)
        return len(asyncio.all_tasks())

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loop = new_loop()
        assert loop.run_until_complete(main()) == 1
        loop.close()
        reference = weakref.ref(loop)
        del loop
        wait_until(lambda: gc.collect() is None or reference() is None)
    assert findings()["watched_seconds"] > 0
    assert not caught
    assert not caplog.records


def test_a_loop_without_database_work_is_left_alone(agent, use_database):
    wait_until(lambda: "pooltrace-loops" not in [thread.name for thread in threading.enumerate()])
    asyncio.run(asyncio.sleep(0.01))
    assert not agent.points(LAG)
    assert findings() == {"watched_seconds": 0, "blocked_seconds": 0, "max_lag_seconds": 0}
