"""Work that waits for a thread before it waits for a connection."""

import asyncio
import contextvars
import gc
import json
import sys
import threading
import traceback
import urllib.request
import weakref
from concurrent.futures import ThreadPoolExecutor, thread
from contextlib import contextmanager

import anyio.to_thread
import psycopg
import pytest
import uvicorn
from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async
from fastapi import FastAPI
from opentelemetry import trace
from opentelemetry.instrumentation.utils import suppress_instrumentation
from psycopg_pool import ConnectionPool

from tests.support.agent import running_agent, runtime, wait_until
from tests.support.programs import run_program

GATE = 7301


def submitted_from():
    return runtime().tracker.services.callers.submitted_from()


@pytest.fixture
def observer(postgres):
    with psycopg.connect(postgres.dsn, autocommit=True) as connection:
        yield connection


@pytest.fixture
def pool(agent, postgres):
    with ConnectionPool(postgres.dsn, min_size=2, max_size=2, name="main") as opened:
        opened.wait()
        yield opened


def query(pool, sql="select 1"):
    with pool.connection() as connection:
        return connection.execute(sql).fetchone()[0]


def gauges(agent, kind="thread_pool"):
    return tuple(agent.value(f"pooltrace.executor.{g}", executor=kind) for g in ("pending", "active", "max"))


@contextmanager
def through_thread_pool(threads, task):
    with ThreadPoolExecutor(threads) as executor:
        futures = [executor.submit(task) for _ in range(4)]
        yield
    assert [future.result() for future in futures] == [1] * 4


def through_loop(submit):
    @contextmanager
    def through(threads, task):
        async def main():
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(threads))
            return await asyncio.gather(*(submit(task) for _ in range(4)))

        with ThreadPoolExecutor(1) as outside:
            results = outside.submit(asyncio.run, main())
            yield
        assert results.result() == [1] * 4

    return through


@contextmanager
def through_fastapi(threads, task):
    app = FastAPI()
    app.get("/")(lambda: task())
    server = uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=0, log_config=None))

    async def serve():
        anyio.to_thread.current_default_thread_limiter().total_tokens = threads
        await server.serve()

    def get():
        port = server.servers[0].sockets[0].getsockname()[1]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/") as response:
            return json.load(response)

    with ThreadPoolExecutor(1) as outside:
        outside.submit(asyncio.run, serve())
        try:
            wait_until(lambda: server.started)
            with through_thread_pool(4, get):
                yield
        finally:
            server.should_exit = True


WAYS = {
    "submit": through_thread_pool,
    "to_thread": through_loop(asyncio.to_thread),
    "run_in_executor": through_loop(lambda task: asyncio.get_running_loop().run_in_executor(None, task)),
    "asgiref": through_loop(lambda task: sync_to_async(task, thread_sensitive=False)()),
    "fastapi": through_fastapi,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(("threads", "waiting", "queued"), [(4, 2, 0), (2, 0, 2)])
def test_four_slow_tasks_on_a_pool_of_two(observer, agent, pool, way, threads, waiting, queued):
    kind = "anyio" if way == "fastapi" else "thread_pool"
    on_server = "select count(*) from pg_stat_activity where wait_event = 'advisory'"
    observer.execute(f"select pg_advisory_lock({GATE})")
    with WAYS[way](threads, lambda: query(pool, f"select 1, pg_advisory_xact_lock_shared({GATE})")):
        try:
            wait_until(lambda: observer.execute(on_server).fetchone() == (2,))
            wait_until(lambda: pool.get_stats()["requests_waiting"] == waiting)
            wait_until(lambda: gauges(agent, kind) == (queued, threads, threads))
            assert agent.value("db.client.connection.pending_requests") == waiting
            assert agent.value("db.client.connection.count", state="used") == 2
        finally:
            observer.execute(f"select pg_advisory_unlock({GATE})")

    spans = agent.spans("queue")
    first_return = min(lease.end for lease in agent.spans("lease"))
    assert len(spans) == 4
    assert sum(span.end > first_return for span in spans) == queued
    assert {span.attributes["pooltrace.executor"] for span in spans} == {kind}
    assert agent.seconds()["executor_queue"] == pytest.approx(sum(span.duration for span in spans), abs=1e-4)
    assert gauges(agent, kind)[:2] == (0, 0)


async def in_request_context(function):
    async with ThreadSensitiveContext():
        return await sync_to_async(function)()


async def in_executor(function):
    return await asyncio.get_running_loop().run_in_executor(None, function)


def submitted(function):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


CALLS = {
    "submit": submitted,
    "to_thread": lambda function: asyncio.run(asyncio.to_thread(function)),
    "run_in_executor": lambda function: asyncio.run(in_executor(function)),
    "anyio": lambda function: asyncio.run(anyio.to_thread.run_sync(function)),
    "asgiref": lambda function: asyncio.run(in_request_context(function)),
    "asgiref_nested": lambda function: async_to_sync(in_request_context)(function),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@every_call
def test_one_queue_span_and_every_phase_under_the_submitter(agent, pool, call):
    with agent.request("request") as request:
        assert call(lambda: query(pool) + query(pool)) == 2
    spans = [span for span in agent.spans() if span.name != "db.connect"]
    assert {span.parent_span_id for span in spans} == {f"{request.get_span_context().span_id:016x}"}
    assert agent.span("queue").attributes["db.client.connection.pool.name"] == "main"


@every_call
def test_work_without_a_database_leaves_no_trace(agent, pool, call):
    query(pool)
    assert call(lambda: 7) == 7
    assert not agent.spans("queue")
    assert not agent.points("pooltrace.executor.max")
    assert agent.seconds()["executor_queue"] == 0


@every_call
def test_exceptions_and_tracebacks_are_unchanged(receiver, call):
    def frames():
        error = KeyError("mine")

        def fail():
            raise error

        with pytest.raises(KeyError) as raised:
            call(fail)
        assert raised.value is error
        return [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]

    plain = frames()
    with running_agent(receiver):
        traced = frames()
    if sys.version_info < (3, 11) and call is CALLS["anyio"]:  # There `raise` restores the frame.
        traced = [frame for frame in traced if not frame[0].endswith("concurrency/anyio.py")]
    assert traced == plain


def test_no_context_is_propagated(agent, pool):
    variable = contextvars.ContextVar("variable", default="unset")
    variable.set("set")
    with agent.request("request"):
        seen = submitted(lambda: (query(pool), variable.get(), trace.get_current_span()))
    assert seen == (1, "unset", trace.INVALID_SPAN)


def test_the_threads_own_span_and_suppression_win(agent, pool):
    def task():
        with suppress_instrumentation():
            query(pool)
        with agent.request("inner") as inner:
            query(pool)
        return f"{inner.get_span_context().span_id:016x}"

    with agent.request("request"):
        inner = submitted(task)
    assert agent.span("execute").parent_span_id == inner


def test_a_kept_connection_follows_each_task(agent, postgres):
    async def main(connection):
        parents = []
        for _ in range(20):
            with agent.request("request") as request:
                await in_executor(lambda: connection.execute("select 1"))
                await asyncio.to_thread(connection.execute, "select 1")
                await asyncio.to_thread(connection.execute, "select 1")
            parents += [f"{request.get_span_context().span_id:016x}"] * 3
        await in_executor(lambda: connection.execute("select 1"))
        return [*parents, ""]

    with psycopg.connect(postgres.dsn, autocommit=True) as connection:
        parents = asyncio.run(main(connection))
    assert [span.parent_span_id for span in agent.spans("execute")] == parents
    assert [span.parent_span_id for span in agent.spans("queue")] == parents


def test_cancelled_work_leaves_the_gauges(agent, pool):
    go = threading.Event()
    with ThreadPoolExecutor(1) as executor:
        try:
            executor.submit(query, pool).result()
            futures = [executor.submit(go.wait) for _ in range(4)]
            wait_until(futures[0].running)
            assert gauges(agent) == (3, 1, 1)
            futures[1].cancel()
            assert gauges(agent) == (2, 1, 1)
            executor.shutdown(wait=False, cancel_futures=True)
            assert gauges(agent) == (0, 1, 1)
            dropped = weakref.ref(futures.pop())
            assert dropped() is None
        finally:
            go.set()
    assert gauges(agent) == (0, 0, 0)


def test_cancelled_anyio_work_leaves_the_gauges(agent, pool):
    async def main():
        limiter, go = anyio.CapacityLimiter(1), threading.Event()
        await anyio.to_thread.run_sync(query, pool, limiter=limiter)
        tasks = [asyncio.create_task(anyio.to_thread.run_sync(go.wait, limiter=limiter)) for _ in range(3)]
        while limiter.statistics().tasks_waiting < 2:
            await asyncio.sleep(0)
        before = gauges(agent, "anyio")
        tasks[2].cancel()
        await asyncio.wait(tasks[2:])
        after = gauges(agent, "anyio")
        go.set()
        await asyncio.wait(tasks)
        return before, after

    assert asyncio.run(main()) == ((2, 1, 1), (1, 1, 1))


def test_objects_die_without_the_collector(agent, pool):
    class Argument:
        pass

    def fail(argument):
        query(pool)
        raise KeyError

    gc.disable()
    try:
        with ThreadPoolExecutor(1) as executor:
            argument = Argument()
            future = executor.submit(fail, argument)
        references = [weakref.ref(each) for each in (argument, future, executor)]
        del argument, future, executor
        assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


def test_sync_to_async_tells_the_awaiting_line(agent):
    async def view():
        sites = await sync_to_async(list)(submitted_from() for _ in range(1))
        return sites[0], sys._getframe().f_lineno - 1

    for site, line in (asyncio.run(view()), async_to_sync(view)()):
        assert site.label == f"test_executors.py:{line}"
    assert submitted(submitted_from) is None


def test_uninstrument_undoes_the_patches_and_queued_work_still_runs(receiver):
    def seams():
        owners = thread._WorkItem, anyio._backends._asyncio.AsyncIOBackend, type(sync_to_async(list))
        return [dict(vars(owner)) for owner in owners]

    CALLS["anyio"](int)
    before, go = seams(), threading.Event()
    with ThreadPoolExecutor(1) as executor:
        with running_agent(receiver):
            futures = [executor.submit(go.wait, 10) for _ in range(2)]
            patched = seams()
        go.set()
    assert [future.result() for future in futures] == [True, True]
    assert all(old != new for old, new in zip(before, patched, strict=True))
    assert seams() == before


def test_a_forked_child_forgets_its_parents_executors_and_loops(postgres, receiver, tmp_path):
    source = f"""
        import asyncio, os, sys, psycopg
        from concurrent.futures import ThreadPoolExecutor

        def use():
            psycopg.connect({postgres.dsn!r}).close()

        async def main():
            use()

        executor = ThreadPoolExecutor(3)
        executor.submit(use).result()
        asyncio.run(main())
        if os.fork() == 0:
            use()
            sys.exit()
        os.wait()
    """
    run_program(source, tmp_path, receiver, POOLTRACE_ENABLED="true")
    assert len({point.resource["service.instance.id"] for point in receiver.points("pooltrace.time")}) == 2
    assert len(receiver.points("pooltrace.executor.max")) == 1
    assert len(receiver.points("pooltrace.event_loop.lag")) == 1
