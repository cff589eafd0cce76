import asyncio
import gc
import io
import socket
import weakref

import asyncpg
import pytest

from pooltrace.integrations.asyncpg.connections import target_of
from pooltrace.model.targets import Target
from tests.contract.databases import CANARY, PASSWORD
from tests.drivers.loops import in_loop, until
from tests.drivers.observed import destroyed, errors, idle_and_used, rows_read, statements


def pool_on(shop, **options):
    return asyncpg.create_pool(shop.dsn, **{"min_size": 1, "max_size": 1} | options)


@in_loop
async def test_every_query_method_of_the_pool_makes_one_statement(agent, shop):
    insert = "insert into orders values ($1, $2)"
    async with pool_on(shop) as pool:
        assert await pool.execute(insert, 1, CANARY) == "INSERT 0 1"
        await pool.executemany(insert, [(2, "b"), (3, "c")])
        assert len(await pool.fetch("select * from orders")) == 3
        assert await pool.fetchval(query="select 1") == 1
        assert await pool.fetchrow("select 1 where false") is None
        assert len(await pool.fetchmany("select $1::int", [(1,), (2,)])) == 2

    assert [span.name for span in agent.spans("execute")] == [
        *("insert orders", "BATCH insert orders", "select orders", "select", "select", "BATCH select")
    ]
    assert agent.spans("execute")[1].attributes["db.operation.batch.size"] == 2
    assert rows_read(agent) == [3, 1, 0, 2]
    assert len(agent.spans("release")) == 6
    assert {span.attributes["code.file.path"] for span in agent.spans("lease")} == {__file__}


@in_loop
async def test_odd_statements_behave_as_without_the_agent(agent, shop):
    connection = await asyncpg.connect(shop.dsn)
    assert await connection.fetch("/* ping */") == await connection.fetch("  ") == []
    with pytest.raises(AttributeError, match="encode"):
        await connection.execute(None)
    with pytest.raises(TypeError):
        connection.execute()  # At the call, not at the await.
    await connection.close()
    assert [span.name for span in agent.spans("execute")][:2] == [shop.database] * 2


@in_loop
async def test_copy(agent, shop):
    async with pool_on(shop) as pool, pool.acquire() as connection:
        await connection.copy_records_to_table("orders", records=[(1, CANARY)])
        await connection.copy_to_table("orders", schema_name="shop", source=io.BytesIO(b"2\tb\n"))
        await connection.copy_from_table("orders", output=(everything := io.BytesIO()))
        await connection.copy_from_query(
            "select id from orders where email = $1", CANARY, output=io.BytesIO()
        )
    assert everything.getvalue().count(b"\n") == 2
    assert statements(agent) == [
        'COPY "orders" FROM STDIN',
        'COPY "shop"."orders" FROM STDIN',
        'COPY "orders" TO STDOUT',
        "COPY (select id from orders where email = $1) TO STDOUT",
    ]


@in_loop
async def test_prepared_statements(agent, shop):
    async with pool_on(shop) as pool:
        async with pool.acquire() as connection:
            insert = await connection.prepare("insert into orders values ($1, $2)")
            await insert.fetch(1, CANARY)
            await insert.executemany([(2, "b"), (3, "c")])
            select = await connection.prepare("select id from orders where id > $1")
            assert [len(await select.fetch(0)), await select.fetchval(3)] == [3, None]
            with pytest.raises(asyncpg.UndefinedTableError):
                await connection.prepare("select * from missing")
        with pytest.raises(asyncpg.InterfaceError):
            select.fetch(0)  # At the call, not at the await.

    spans = agent.spans("execute")
    assert [span.name for span in spans] == [
        *("insert orders", "BATCH insert orders", "select orders", "select orders", "select")
    ]
    assert spans[1].attributes["db.operation.batch.size"] == 2
    assert spans[-1].attributes["db.response.status_code"] == "42P01"
    assert rows_read(agent) == [3, 0]


@in_loop
async def test_a_lock_that_holds_up_the_preparation_is_in_the_statements_span(agent, shop, monkeypatch):
    monkeypatch.setattr(
        "pooltrace.model.reducer.sessions._LONGEST_PAUSE", 10
    )  # Whatever else the machine is doing.
    connection = await asyncpg.connect(shop.dsn)
    shop.ask("begin", "lock table orders")
    asyncio.get_running_loop().call_later(0.1, shop.ask, "commit")
    await (await connection.prepare("select * from orders")).fetch()
    await connection.close()
    assert agent.span("execute").duration >= 0.08
    assert agent.seconds()["execute"] >= 0.08


@in_loop
async def test_a_cursor_is_one_statement_and_one_read(agent, shop):
    async with pool_on(shop) as pool, pool.acquire() as connection, connection.transaction():
        assert len([row async for row in connection.cursor("select generate_series(1, 500)")]) == 500
        cursor = await connection.cursor("select pg_sleep(0.02) from generate_series(1, 9)")
        await cursor.fetchrow()
        assert await cursor.forward(3) == 3
        assert len(await cursor.fetch(10)) == 5
        async for _ in connection.cursor("select generate_series(1, 500)", prefetch=20):
            break
    with pytest.raises(asyncpg.InterfaceError):
        cursor.forward(1)

    assert [span.name.split()[0] for span in agent.spans("execute")] == ["BEGIN", *["select"] * 3]
    assert rows_read(agent) == [500, 6, 20]
    assert agent.spans("read")[1].attributes["pooltrace.read.fetch_seconds"] >= 0.18


@in_loop
async def test_errors_of_cursors(agent, shop):
    connection = await asyncpg.connect(shop.dsn)
    for sql in ("select * from missing", "select 1 / (60 - n) from generate_series(1, 99) n"):
        with pytest.raises(asyncpg.PostgresError):
            async with connection.transaction():
                [row async for row in connection.cursor(sql)]
    await connection.close()
    failed = [span for span in agent.spans() if span.status_code == "ERROR"]
    assert [(span.name, span.attributes["db.response.status_code"]) for span in failed] == [
        *(("select", "42P01"), ("db.read", "22012"))
    ]


@in_loop
async def test_savepoints_do_not_make_a_new_statement_each(agent, shop, monkeypatch):
    async with pool_on(shop) as pool, pool.acquire() as connection, connection.transaction():
        monkeypatch.setattr(asyncpg.connection, "_uid", 8)  # Its next names end in 9, a and b.
        for _ in range(3):
            async with connection.transaction():
                pass
    assert statements(agent) == ["BEGIN;", *["SAVEPOINT ?;", "RELEASE SAVEPOINT ?;"] * 3]
    assert len(agent.spans("commit")) == 1


@in_loop
async def test_a_timeout_a_cancellation_and_the_commit_that_follows(agent, shop):
    connection = await asyncpg.connect(shop.dsn)
    with pytest.raises(asyncio.TimeoutError):
        await connection.fetch(shop.SLEEP, timeout=0.05)
    await connection.execute("begin")
    sleeping = asyncio.ensure_future(connection.execute(shop.SLEEP))
    await asyncio.sleep(0)
    await until(lambda: shop.ask(f"{shop.SESSIONS} and {shop.IS_SLEEPING}"))
    sleeping.cancel()
    await asyncio.wait([sleeping])
    assert await connection.execute("commit") == "ROLLBACK"
    await connection.close()
    assert errors(agent) == {"db_statement_timeout": 1, "cancelled": 1}
    assert agent.span("rollback").attributes["pooltrace.commit.rolled_back"] is True


@in_loop
async def test_a_bad_argument_does_not_abort_the_transaction(agent, shop):
    async with pool_on(shop) as pool, pool.acquire() as connection, connection.transaction():
        with pytest.raises(asyncpg.DataError):
            await connection.fetch("select $1::int", CANARY)
    assert (len(agent.spans("commit")), agent.spans("rollback")) == (1, [])


@in_loop
async def test_a_connection_lost_during_commit_leaves_the_outcome_unknown(agent, shop):
    async with pool_on(shop, min_size=0) as pool, pool.acquire() as connection:
        await connection.execute(
            "create or replace function vanish() returns trigger language plpgsql as"
            " 'begin perform pg_terminate_backend(pg_backend_pid()); perform pg_sleep(9); return new; end';"
            "create constraint trigger vanish after insert on orders initially deferred"
            " for each row execute function vanish()"
        )
        with pytest.raises(asyncpg.PostgresError):
            async with connection.transaction():
                await connection.execute("insert into orders values (1)")
    assert errors(agent) == {"commit_outcome_unknown": 1}
    assert agent.span("commit").attributes["db.response.status_code"] == "57P01"


@in_loop
async def test_init_setup_and_reset_are_not_the_applications_statements(agent, shop):
    async def chore(connection):
        await connection.execute("select pg_sleep(0.03)")

    async with pool_on(shop, min_size=0, init=chore, setup=chore, reset=chore) as pool:
        with agent.request("request"):
            await pool.execute("select 1")
    assert agent.phases() == ["acquire", "connect", "health_check", "lease", "execute", "release"]
    assert agent.span("connect").parent_span_id == agent.span("acquire").span_id
    assert all(agent.seconds()[activity] >= 0.03 for activity in ("connect", "health_check", "release"))


@in_loop
async def test_why_connections_are_destroyed(agent, shop):
    async with pool_on(shop, min_size=0, max_queries=1) as pool:
        await pool.execute("select 1")
    async with pool_on(shop, min_size=0, max_inactive_connection_lifetime=0.01) as pool:
        await pool.execute("select 1")
        await until(lambda: not pool.get_size())
    async with pool_on(shop, min_size=0) as pool:
        async with pool.acquire():
            await pool.expire_connections()
        await pool.execute("select 1")
        await pool.expire_connections()
        await pool.execute("select 1")
        shop.end_sessions()
        await until(lambda: not pool.get_size())
        await pool.execute("select 1")
    assert destroyed(agent) == {"expired": 1, "idle": 1, "invalidated": 2, "broken": 1, "pool_closed": 1}


@in_loop
async def test_gauges_do_not_drift_when_borrowed_connections_close(agent, shop):
    async with pool_on(shop, min_size=0) as pool:
        for _ in range(3):
            async with pool.acquire() as connection:
                await connection.close()
        assert idle_and_used(agent) == (0, 0)
        held = await pool.acquire()
        assert idle_and_used(agent) == (0, 1)
        pool.terminate()
        await pool.release(held)
        assert idle_and_used(agent) == (0, 0)
    assert len(agent.spans("lease")) == len(agent.spans("release")) == 4


@in_loop
async def test_a_refill_belongs_to_no_request(agent, shop):
    async with pool_on(shop) as pool:
        with agent.request("request"):
            await (await pool.acquire()).close()
        await until(pool.get_size)
    assert [span.parent_span_id for span in agent.spans("connect")] == ["", ""]


@in_loop
async def test_a_server_that_never_answers_is_a_connect_timeout(agent):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(asyncio.TimeoutError):
        await asyncpg.connect(host="127.0.0.1", port=silent.getsockname()[1], user="shop", timeout=0.05)
    assert errors(agent) == {"connect_timeout": 1}


@in_loop
async def test_the_password_callback_runs_once_for_each_connection(agent, shop):
    calls = []
    address = shop.address | {"password": lambda: calls.append(1) or PASSWORD}
    async with asyncpg.create_pool(**address, database=shop.database, min_size=1, max_size=1) as pool:
        await pool.execute("select 1")
    assert calls == [1]
    assert agent.span("execute").attributes["db.client.connection.pool.name"] == shop.label


@in_loop
async def test_a_closed_pool_is_collected(agent, shop):
    async with pool_on(shop) as pool, pool.acquire() as connection, connection.transaction():
        await (await connection.cursor("select generate_series(1, 9)")).fetchrow()
        references = [weakref.ref(pool._queue), weakref.ref(connection._con)]
    del pool, connection
    await asyncio.sleep(0)
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize(
    ("dsn", "expected"),
    [
        ("postgresql://u:secret@db/app", ("db", 5432, "app")),
        ("postgresql://u:secret@one:6432,two:6433/app", ("one", 6432, "app")),
        ("postgresql://u@[::1]:6432", ("::1", 6432, "u")),
        ("postgresql:///app?host=/run/postgresql", ("/run/postgresql", 5432, "app")),
        *((f"postgresql://u:123{mark}secret@db/app", (None, None, None)) for mark in "/?#["),
        ("postgresql://u:a@secret#b@db/app", (None, None, None)),
    ],
)
def test_the_target_never_holds_a_piece_of_the_password(dsn, expected, monkeypatch):
    for variable in ("PGHOST", "PGPORT", "PGDATABASE"):
        monkeypatch.delenv(variable, raising=False)
    assert target_of(dsn, {}) == Target("postgresql", *expected)
