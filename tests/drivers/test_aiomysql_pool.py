import asyncio
import gc
import weakref

import aiomysql
import pytest

from tests.drivers.loops import in_loop, until
from tests.drivers.observed import destroyed, errors, idle_and_used, statements


def pool_on(shop, minsize=1, **options):
    return aiomysql.create_pool(minsize, 1, db=shop.database, **shop.address, **options)


async def run(connection, sql):
    async with connection.cursor() as cursor:
        await cursor.execute(sql)


@in_loop
async def test_release_and_buffered_fetches_still_return_futures(agent, mysql_shop):
    async with pool_on(mysql_shop) as pool:
        connection = await pool.acquire()
        cursor = await connection.cursor()
        with pytest.raises(aiomysql.ProgrammingError):
            cursor.fetchone()  # At the call, not at the await.
        await cursor.execute("select 1")
        assert cursor.fetchall().result() == ((1,),)
        released = pool.release(connection)
        assert asyncio.isfuture(released)
        assert idle_and_used(agent) == (1, 0)
        await released
        with pytest.raises(AssertionError):
            pool.release(connection)
    assert sorted(agent.phases()) == ["acquire", "execute", "lease", "read", "release"]


@in_loop
async def test_a_connect_is_inside_the_acquire_with_its_set_up(agent, mysql_shop):
    async with pool_on(mysql_shop, minsize=0, init_command="set @ready = 1") as pool:
        with agent.request("request"):
            async with pool.acquire():
                pass
    assert agent.phases() == ["acquire", "connect", "lease", "release"]
    assert agent.span("connect").parent_span_id == agent.span("acquire").span_id


@in_loop
async def test_a_select_leaves_a_transaction_open_that_the_pool_does_not_notice(agent, mysql_shop):
    async with pool_on(mysql_shop) as pool:
        async with pool.acquire() as connection:
            await run(connection, "select * from orders")
        assert (pool.freesize, mysql_shop.ask("select count(*) from information_schema.innodb_trx")) == (
            1,
            [1],
        )
    assert agent.nonzero("pooltrace.dirty_returns", "state") == {"in_transaction": 1}


@in_loop
async def test_why_connections_are_destroyed(agent, mysql_shop):
    async with pool_on(mysql_shop, pool_recycle=0) as pool, pool.acquire() as connection:
        await run(connection, "insert into orders values (1, '')")
    async with pool_on(mysql_shop) as pool:
        mysql_shop.end_sessions()
        await until(lambda: pool._free[0]._reader.eof_received)
        await pool.release(await pool.acquire())
        await pool.clear()
    assert destroyed(agent) == {"expired": 1, "dirty": 1, "unhealthy": 1, "invalidated": 1}
    assert agent.value("pooltrace.validation.failures") == 1


@in_loop
async def test_a_ping_that_reconnects_keeps_the_lease(agent, mysql_shop):
    async with pool_on(mysql_shop) as pool:
        async with pool.acquire() as connection:
            for _ in range(3):
                mysql_shop.end_sessions()
                await connection.ping()
            await run(connection, "select 1")
            assert idle_and_used(agent) == (0, 1)
        assert idle_and_used(agent) == (1, 0)
        assert [agent.span("execute").attributes["pooltrace.backend.id"]] == mysql_shop.sessions()
    assert agent.nonzero("pooltrace.connects", "outcome") == {"ok": 4}
    assert agent.nonzero("pooltrace.dirty_returns", "state") == {}
    assert len(agent.spans("lease")) == 1


@in_loop
async def test_a_cancelled_statement_is_marked_and_costs_its_connection(agent, mysql_shop):
    async with pool_on(mysql_shop) as pool:
        async with pool.acquire() as connection:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(run(connection, mysql_shop.SLEEP), 0.05)
        assert idle_and_used(agent) == (0, 0)
    assert statements(agent) == ["select sleep(?)"]
    assert (errors(agent), destroyed(agent)) == ({"cancelled": 1}, {"broken": 1})


@in_loop
async def test_a_terminated_pool_holds_nothing_and_is_collected(agent, mysql_shop):
    pool = await pool_on(mysql_shop)
    connection = await pool.acquire()
    pool.terminate()
    assert idle_and_used(agent) == (0, 0)
    await pool.release(connection)
    references = [weakref.ref(pool), weakref.ref(connection)]
    del pool, connection
    await asyncio.sleep(0)
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert destroyed(agent) == {"pool_closed": 1}
