"""A caller's deadline is a timeout however it reaches the acquire. Any other cancellation is not."""

import asyncio
import contextlib
import sys

import aiomysql
import anyio
import asyncpg
import psycopg_pool
import pytest
from sqlalchemy.ext.asyncio import create_async_engine

pytestmark = pytest.mark.skipif(sys.version_info < (3, 11), reason="asyncio has no timeout() or TaskGroup")


@contextlib.asynccontextmanager
async def on_psycopg(server):
    async with psycopg_pool.AsyncConnectionPool(server.dsn, min_size=1) as pool:
        yield pool.connection


@contextlib.asynccontextmanager
async def on_asyncpg(server):
    async with asyncpg.create_pool(server.dsn, min_size=1, max_size=1) as pool:
        yield pool.acquire


@contextlib.asynccontextmanager
async def on_sqlalchemy(server):
    engine = create_async_engine(server.dsn.replace("://", "+asyncpg://"), pool_size=1, max_overflow=0)
    yield engine.connect
    await engine.dispose()


@contextlib.asynccontextmanager
async def on_aiomysql(server):
    account = {name: getattr(server, name) for name in ("host", "port", "user", "password")}
    async with aiomysql.create_pool(1, 1, **account) as pool:
        yield pool.acquire


async def in_a_group(work):
    async with asyncio.TaskGroup() as group:
        group.create_task(work())


async def in_nested_groups(work):
    await in_a_group(lambda: in_a_group(lambda: asyncio.wait_for(work(), 60)))


async def in_a_busy_group(work):
    async with asyncio.TaskGroup() as group:
        group.create_task(work())
        await asyncio.Event().wait()


async def in_an_anyio_group(work):
    async with anyio.create_task_group() as group:
        group.start_soon(work)


async def with_wait(work):
    task = asyncio.create_task(work())
    try:
        await asyncio.wait([task])
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def run_against_a_full_pool(open_pool, server, request):
    """`request` gets the work, and an event that is set once the work waits for the pool."""

    async def main():
        async with open_pool(server) as borrow, borrow():
            waiting = asyncio.Event()

            async def work():
                asyncio.get_running_loop().call_soon(waiting.set)
                async with borrow():
                    raise AssertionError("the pool is full")

            await request(work, waiting)

    asyncio.run(main())


@pytest.mark.parametrize(
    "start", [in_a_group, in_nested_groups, in_a_busy_group, in_an_anyio_group, with_wait]
)
@pytest.mark.parametrize("open_pool", [on_psycopg, on_asyncpg, on_sqlalchemy, on_aiomysql])
def test_a_deadline_around_other_tasks_is_a_timeout(agent, request, open_pool, start):
    async def until_the_deadline(work, waiting):
        async def expire(limit):
            await waiting.wait()
            limit.reschedule(0)

        with pytest.raises(TimeoutError):  # noqa: PT012
            async with asyncio.timeout(None) as limit:
                expiring = asyncio.create_task(expire(limit))
                await start(work)
        await expiring

    server = request.getfixturevalue("mysql" if open_pool is on_aiomysql else "postgres")
    run_against_a_full_pool(open_pool, server, until_the_deadline)
    assert agent.nonzero("pooltrace.acquire.failures", "reason") == {"exhausted": 1}
    assert agent.value("db.client.connection.timeouts") == 1


@pytest.mark.parametrize("start", [in_an_anyio_group, in_a_group, in_nested_groups, with_wait])
def test_an_anyio_deadline_around_other_tasks_is_a_timeout(agent, postgres, start):
    async def until_the_deadline(work, waiting):
        async def expire(scope):
            await waiting.wait()
            scope.deadline = 0

        with anyio.CancelScope() as scope:
            expiring = asyncio.create_task(expire(scope))
            await start(work)
        await expiring

    run_against_a_full_pool(on_asyncpg, postgres, until_the_deadline)
    assert agent.nonzero("pooltrace.acquire.failures", "reason") == {"exhausted": 1}


def test_an_anyio_scope_that_is_cancelled_by_hand_is_no_timeout(agent, postgres):
    # anyio's message quotes the cancelling task, and so this file's name.
    async def without_a_deadline(work, waiting):
        async with anyio.create_task_group() as group:
            group.start_soon(work)
            await waiting.wait()
            group.cancel_scope.cancel()

    run_against_a_full_pool(on_asyncpg, postgres, without_a_deadline)
    assert agent.nonzero("pooltrace.acquire.failures", "reason") == {"cancelled": 1}


def test_a_sibling_that_fails_is_no_timeout_even_after_an_earlier_deadline(agent, postgres):
    async def until_a_sibling_fails(work, waiting):
        async def fail():
            await waiting.wait()
            raise ValueError

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0):
                await waiting.wait()
        with pytest.raises(Exception, match="TaskGroup"):  # noqa: PT012
            async with asyncio.TaskGroup() as group:
                group.create_task(work())
                group.create_task(fail())

    run_against_a_full_pool(on_asyncpg, postgres, until_a_sibling_fails)
    assert agent.nonzero("pooltrace.acquire.failures", "reason") == {"cancelled": 1}
    assert agent.value("db.client.connection.timeouts") == 0
