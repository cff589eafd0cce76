import asyncio
import gc
import sys

import pytest
from psycopg_pool import AsyncConnectionPool, PoolTimeout
from sqlalchemy import AsyncAdaptedQueuePool, exc, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from tests.frameworks.setups import DESTROYED, gauges, statements, url_of

ONE = text("SELECT 1")


@pytest.fixture(params=["asyncpg", "psycopg", "aiomysql", "aiosqlite"])
def run(request, tmp_path):
    """Runs a coroutine function with a pool of one connection."""
    if request.param == "aiosqlite":
        url = f"sqlite+aiosqlite:///{tmp_path}/shop.db"
    else:
        url = url_of(
            request.getfixturevalue("mysql" if request.param == "aiomysql" else "postgres"), request.param
        )

    async def with_engine(scenario, **options):
        engine = create_async_engine(
            url, poolclass=AsyncAdaptedQueuePool, pool_size=1, max_overflow=0, **options
        )
        try:
            return await scenario(engine)
        finally:
            await engine.dispose()

    return lambda scenario, **options: asyncio.run(with_engine(scenario, **options))


def test_each_phase_once_with_pre_ping(agent, run):
    async def scenario(engine):
        await (await engine.connect()).close()
        with agent.request("request") as request:
            async with AsyncSession(engine) as session:
                line = sys._getframe().f_lineno + 1
                assert await session.scalar(ONE) == 1
                assert gauges(agent) == {"used": 1, "idle": 0}
                await session.commit()
        assert gauges(agent) == {"used": 0, "idle": 1}
        return f"{request.get_span_context().span_id:016x}", line

    request, line = run(scenario, pool_pre_ping=True)
    phases = [span.attributes["pooltrace.phase"] for span in agent.spans() if span.parent_span_id == request]
    assert [phases.count(phase) for phase in ("acquire", "lease", "release")] == [1, 1, 1]
    assert [sql for sql in statements(agent) if not sql.startswith("BEGIN")] == ["SELECT ?"]
    lease = agent.spans("lease")[-1].attributes
    assert (lease["code.file.path"], lease["code.line.number"]) == (__file__, line)
    assert agent.seconds()["health_check"] > 0
    assert len(agent.spans("connect")) == 1


def test_deadlines_are_timeouts_and_cancellations_are_not(agent, run):
    async def borrow(engine):
        async with engine.connect():
            pass

    async def scenario(engine):
        asyncio.current_task().set_name("holder")
        async with engine.connect():
            with pytest.raises(exc.TimeoutError):
                await borrow(engine)
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(borrow(engine), 0.01)
            waiter = asyncio.create_task(borrow(engine))
            await asyncio.sleep(0)
            assert agent.value("db.client.connection.pending_requests") == 1
            waiter.cancel()
            await asyncio.wait([waiter])

    run(scenario, pool_timeout=0.5)
    assert agent.nonzero("pooltrace.acquire.failures", "reason") == {"exhausted": 2, "cancelled": 1}
    assert agent.value("db.client.connection.timeouts") == 2
    assert agent.value("db.client.connection.pending_requests") == 0
    assert agent.spans("acquire")[-1].events[0].attributes["pooltrace.holder.task"] == "holder"


def test_a_cancellation_after_the_pools_own_timeout_is_no_timeout(agent, run):
    async def retry(engine, timed_out):
        with pytest.raises(exc.TimeoutError):
            await engine.connect()
        timed_out.set()
        await engine.connect()

    async def scenario(engine):
        async with engine.connect():
            waiter = asyncio.create_task(retry(engine, timed_out := asyncio.Event()))
            await timed_out.wait()
            waiter.cancel()
            await asyncio.wait([waiter])

    run(scenario, pool_timeout=0.05)
    assert agent.nonzero("pooltrace.acquire.failures", "reason") == {"exhausted": 1, "cancelled": 1}


def test_an_acquire_in_a_task_of_its_own_has_the_awaiting_line(agent, run):
    async def scenario(engine):
        lines = []
        for awaiting in (lambda start: asyncio.wait_for(start, 30), asyncio.gather, asyncio.shield):
            lines.append(sys._getframe().f_lineno + 1)
            got = await awaiting(engine.connect().start())
            await (got[0] if isinstance(got, list) else got).close()
        return lines

    lines = run(scenario)
    assert [lease.attributes.get("code.line.number") for lease in agent.spans("lease")] == lines


def test_so_has_a_drivers_own_pool(agent, postgres):
    async def scenario():
        asyncio.current_task().set_name("request")
        async with AsyncConnectionPool(postgres.dsn, min_size=1) as pool:
            (connection,) = await asyncio.gather(asyncio.wait_for(pool.getconn(), 30))
            line = sys._getframe().f_lineno - 1
            with pytest.raises(PoolTimeout):
                await pool.getconn(0.01)
            await pool.putconn(connection)
        return line

    line = asyncio.run(scenario())
    holder = agent.spans("acquire")[-1].events[0].attributes
    assert (holder["code.line.number"], holder["pooltrace.holder.task"]) == (line, "request")


@pytest.mark.filterwarnings("ignore")
def test_a_collected_borrow_frees_its_slot(agent, run):
    async def scenario(engine):
        await engine.connect()
        await asyncio.sleep(0)
        gc.collect()
        assert gauges(agent) == {"used": 0, "idle": 0}
        assert agent.nonzero(DESTROYED, "reason") == {"other": 1}
        async with engine.connect() as connection:
            await connection.execute(ONE)
        assert gauges(agent) == {"used": 0, "idle": 1}

    run(scenario)
    assert agent.nonzero("pooltrace.leaks", "kind") == {"collected": 1}
