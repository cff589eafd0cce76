"""The libraries look and behave as they do without the agent."""

import asyncio
import gc
import inspect
import pickle
import traceback
import warnings
import weakref
from importlib import import_module
from importlib.util import find_spec

import psycopg
import psycopg_pool
import pytest

from pooltrace.integrations import registry
from pooltrace.patching import patches

CHECKS = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)


def test_every_patched_function_reads_the_same(agent):
    for library in registry.integrations():
        if find_spec(library.partition(".")[0]):
            import_module(library)
    assert set(registry.outcomes.values()) == {None}

    def looks(function):
        function = getattr(function, "__func__", function)
        kinds = [check(function) for check in CHECKS]
        return inspect.signature(function), function.__name__, function.__doc__, kinds

    compared = 0
    for (owner, name, _), (original, _) in patches._patches.items():
        # anyio's private backend has one caller, and our plain function there stays out of tracebacks.
        if name != "run_sync_in_worker_thread" and inspect.isfunction(
            getattr(original, "__func__", original)
        ):
            assert looks(getattr(owner, name)) == looks(original), (owner, name)
            compared += 1
    assert compared > 100


def test_connect_functions_can_still_be_pickled(agent):
    for connect in (import_module("asyncpg").connect, import_module("psycopg2").connect, psycopg.connect):
        assert pickle.loads(pickle.dumps(connect)) == connect


def test_a_traceback_ends_in_the_library_and_passes_through_the_applications_line(agent, postgres):
    with psycopg.connect(postgres.dsn) as connection, pytest.raises(psycopg.Error) as raised:
        connection.cursor().execute("SELECT 1 / 0")
    frames = traceback.extract_tb(raised.value.__traceback__)
    assert (frames[0].filename, frames[0].line) == (__file__, 'connection.cursor().execute("SELECT 1 / 0")')
    assert "psycopg" in frames[-1].filename
    assert raised.value.__context__ is raised.value.__cause__ is None


def test_a_coroutine_fails_at_the_call_and_warns_under_its_own_name(agent, postgres):
    async def main():
        async with await psycopg.AsyncConnection.connect(postgres.dsn) as connection:
            with pytest.raises(TypeError, match=r"AsyncConnection\.commit\(\) takes 1 positional"):
                connection.commit(1)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                connection.commit()
            return caught

    (warning,) = asyncio.run(main())
    assert (str(warning.message), warning.filename) == (
        "coroutine 'AsyncConnection.commit' was never awaited",
        __file__,
    )


def test_objects_are_freed_without_the_cycle_collector(agent, postgres):
    class Value(str):
        pass

    gc.disable()
    try:
        with psycopg_pool.NullConnectionPool(postgres.dsn) as pool, agent.request("request"):
            with pool.connection() as connection:
                cursor = connection.execute("SELECT %s, generate_series(1, 3)", [value := Value("v")])
                cursor.fetchone()
                references = [weakref.ref(each) for each in (cursor, value)]
                del cursor, value
                assert [reference() for reference in references] == [None, None]
            reference = weakref.ref(connection)
            del connection
            assert reference() is None
    finally:
        gc.enable()
