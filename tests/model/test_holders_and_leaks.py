import asyncio
import gc
import sys
import threading
import time
from functools import partial

import asyncpg
import psycopg_pool
import pytest

from tests.support.agent import running_agent, runtime, wait_until
from tests.support.psycopg_flavours import administer
from tests.support.stopwatch import Stopwatch, lasted

THRESHOLD = 0.3


@pytest.fixture
def agent(receiver, monkeypatch):
    monkeypatch.setenv("POOLTRACE_LEAK_THRESHOLD", "300ms")
    with running_agent(receiver) as running:
        yield running


@pytest.fixture
def pool(agent, postgres):
    with psycopg_pool.ConnectionPool(postgres.dsn, min_size=2, name="main") as opened:
        opened.wait()
        yield opened


def warnings(caplog, text):
    return [
        record.message for record in caplog.records if record.name == "pooltrace" and text in record.message
    ]


def time_out(pool, agent):
    with pytest.raises(psycopg_pool.PoolTimeout) as raised:
        pool.getconn(timeout=0.01)
    assert raised.value.args == ("couldn't get a connection after 0.01 sec",)
    assert not hasattr(raised.value, "__notes__")
    return agent.spans("acquire")[-1]


def test_a_failed_acquire_names_the_holders(agent, pool, postgres, caplog):
    def run_query():
        with pool.connection() as connection:
            connection.execute("SELECT pg_advisory_xact_lock(41)")

    with agent.request("holder") as request:
        idle, line = pool.getconn(), sys._getframe().f_lineno
        idle.execute("SELECT pg_advisory_xact_lock(41) FROM pg_database WHERE datname <> 'canary'")
    busy = threading.Thread(target=run_query, name="busy")
    busy.start()
    wait_until(lambda: administer(postgres, "SELECT 1 FROM pg_locks WHERE NOT granted"))
    failed, _ = time_out(pool, agent), time_out(pool, agent)
    pool.putconn(idle)
    busy.join()

    oldest, newer = (event.attributes for event in failed.events)
    trace_id = f"{request.get_span_context().trace_id:032x}"
    assert (oldest["code.file.path"], oldest["code.line.number"]) == (__file__, line)
    assert oldest["db.query.summary"] == "SELECT pg_database"
    assert oldest["pooltrace.holder.transaction_state"] == "in_transaction"
    assert oldest["pooltrace.holder.trace_id"] == trace_id
    assert (newer["thread.name"], newer["pooltrace.holder.activity"]) == ("busy", "execute")
    assert oldest["pooltrace.holder.age_seconds"] > newer["pooltrace.holder.age_seconds"] >= 0.01
    assert [link.trace_id for link in failed.links] == [trace_id, agent.spans("lease")[-1].trace_id]
    state = [failed.attributes[f"pooltrace.pool.{name}"] for name in ("used", "idle", "pending", "max")]
    assert state == [2, 0, 1, 2]
    (logged,) = wait_until(lambda: warnings(caplog, "no connection from pool 'main'"))
    assert f"{__file__}:{line}" in logged
    assert "canary" not in logged


def test_at_most_ten_holders_are_listed(agent, postgres):
    with psycopg_pool.ConnectionPool(postgres.dsn, min_size=12) as pool:
        held = [pool.getconn() for _ in range(12)]
        listed = [event.attributes["pooltrace.backend.id"] for event in time_out(pool, agent).events]
        assert listed == [connection.info.backend_pid for connection in held[:10]]
        for connection in held:
            pool.putconn(connection)


def test_an_overdue_lease_is_reported_while_it_lasts_and_when_it_returns(agent, pool, caplog):
    with Stopwatch() as busy:
        connection, line = pool.getconn(), sys._getframe().f_lineno
        connection.execute("SELECT 1")
    (lease,) = wait_until(lambda: agent.spans("lease"))
    assert lease.attributes["pooltrace.lease.leak"] == "overdue"
    assert lasted(lease.attributes["pooltrace.lease.held_seconds"], THRESHOLD, THRESHOLD + busy.seconds)
    assert agent.value("pooltrace.leases.overdue") == 1
    assert agent.value("pooltrace.lease.oldest_age") >= THRESHOLD
    assert agent.value("pooltrace.transaction.oldest_age") >= THRESHOLD * 0.9
    with pool.connection():
        assert time_out(pool, agent).attributes["pooltrace.acquire.failure"] == "leaked"

    time.sleep(THRESHOLD)
    pool.putconn(connection)
    wait_until(lambda: warnings(caplog, "came back"))
    assert len(warnings(caplog, f"{__file__}:{line}, has been held")) == 1
    assert len([span for span in agent.spans("lease") if span.trace_id == lease.trace_id]) == 1
    assert agent.spans("release")[-1].attributes["pooltrace.lease.leak"] == "returned"
    assert agent.points("db.client.connection.use_time")[0].max >= 2 * THRESHOLD
    assert agent.value("db.client.connection.use_time") == 2
    assert agent.value("pooltrace.leases.overdue") == 0
    assert agent.value("pooltrace.leaks", kind="overdue") == 1


def test_a_long_query_is_not_a_leak(agent, pool):
    with pool.connection() as connection:
        connection.execute("SELECT pg_sleep(%s)", (3 * THRESHOLD,))
        time.sleep(THRESHOLD / 3)
    assert agent.nonzero("pooltrace.leaks", "kind") == {}


def test_a_collected_connection_is_counted_with_its_call_site(agent, pool, caplog):
    line = sys._getframe().f_lineno + 1
    pool.getconn()
    wait_until(
        lambda: gc.collect() is not None and warnings(caplog, f"{__file__}:{line}, was garbage-collected")
    )

    assert agent.value("pooltrace.leaks", kind="collected") == 1
    assert agent.span("lease").attributes["code.line.number"] == line
    assert agent.value("db.client.connection.count", state="used") == 0
    with pool.connection():
        failed = time_out(pool, agent)
    assert failed.attributes["pooltrace.acquire.failure"] == "leaked"
    assert failed.events[0].attributes["pooltrace.holder.activity"] == "collected"


@pytest.mark.parametrize(
    ("statements", "marked"),
    [
        (["SET search_path = public"], True),
        (["SET ROLE NONE"], True),
        (["CREATE TEMP TABLE scratch (n int)"], True),
        (["SET LOCAL search_path = public"], False),
        (["SET search_path = public", "RESET ALL"], False),
        (["SET search_path = public", "ROLLBACK"], False),
        (["SET search_path = public", "COMMIT", "SELECT 1", "ROLLBACK"], True),
    ],
)
def test_a_lease_that_leaves_session_state_is_marked(agent, pool, statements, marked):
    with pool.connection() as connection:
        for statement in statements:
            connection.execute(statement)
    for _ in range(2):
        pool.putconn(pool.getconn())
    marks = [
        span.attributes.get("pooltrace.lease.left_session_state", False) for span in agent.spans("lease")
    ]
    assert marks == [marked, False, False]


def test_a_holder_keeps_its_threads_name_when_a_later_thread_gets_the_same_id(agent, pool):
    held, failures = [], []
    for name, work in (
        ("first", lambda: held.append(pool.getconn())),
        ("second", lambda: held.append(pool.getconn())),
        ("victim", lambda: failures.append(time_out(pool, agent))),
    ):
        thread = threading.Thread(target=work, name=name)
        thread.start()
        thread.join()
    assert [event.attributes["thread.name"] for event in failures[0].events] == ["first", "second"]
    for connection in held:
        pool.putconn(connection)


def outlast_a_real_leak(agent, pool, work):
    """Does `work` until another connection, borrowed later and left alone, has been found overdue twice."""

    def found(times):
        work()
        leaks = [
            span.attributes for span in agent.spans("lease") if "pooltrace.lease.leak" in span.attributes
        ]
        return sum(each["code.function.name"].endswith("outlast_a_real_leak") for each in leaks) == times

    for times in (1, 2):
        with pool.connection():
            wait_until(partial(found, times))
    assert agent.nonzero("pooltrace.leaks", "kind") == {"overdue": 2}


def test_short_pauses_that_add_up_are_no_leak(agent, pool):
    with pool.connection() as connection:
        outlast_a_real_leak(agent, pool, lambda: connection.execute("SELECT 1"))


def test_slowly_going_through_rows_is_no_leak(agent, pool):
    with pool.connection() as connection:
        outlast_a_real_leak(agent, pool, connection.execute("SELECT generate_series(1, 100000)").fetchone)


def test_listening_is_no_leak_until_it_stops(agent, pool):
    with pool.connection() as connection:
        connection.execute("LISTEN jobs; LISTEN mail")
        connection.execute("UNLISTEN mail")
        connection.commit()
        outlast_a_real_leak(agent, pool, lambda: None)
        connection.execute("UNLISTEN *")
        connection.commit()
        wait_until(lambda: agent.value("pooltrace.leases.overdue") == 1)


def test_a_listener_of_asyncpgs_is_no_leak(agent, pool, postgres):
    async def listen():
        async with (
            asyncpg.create_pool(postgres.dsn, min_size=1) as listeners,
            listeners.acquire() as connection,
        ):
            await connection.add_listener("jobs", print)
            outlast_a_real_leak(agent, pool, lambda: None)
            await connection.remove_listener("jobs", print)

    asyncio.run(listen())


def test_taking_rows_slowly_is_no_leak_even_after_the_last(agent, pool):
    with pool.connection() as connection:
        cursor = connection.execute("SELECT generate_series(1, 100000)")
        outlast_a_real_leak(agent, pool, cursor.fetchone)
        cursor.fetchall()
        runtime().maintain()
        assert agent.value("pooltrace.leaks", kind="overdue") == 2
