"""A method that somebody wrapped before we came gets what its caller passed, and is measured all the same."""

import json

import pytest

from tests.drivers.every_stack import AVAILABLE, assert_measured, variables_for
from tests.support.programs import run_program

OURS = "from pooltrace import PooltraceInstrumentor; PooltraceInstrumentor().instrument()\n"
WRAPPERS = """
import functools, inspect, json, sys, unittest.mock, wrapt
calls = {}

def note(name, args, kwargs):
    calls.setdefault(name, set()).add(f"{len(args)} {sorted(kwargs)}")

def with_wraps(original):
    @functools.wraps(original)
    def wrapper(*args, extra=None, **kwargs):
        note(original.__qualname__, args, kwargs)
        return original(*args, **kwargs)
    return wrapper

def without_wraps(original):
    def wrapper(*args, **kwargs):
        note(original.__qualname__, args, kwargs)
        return original(*args, **kwargs)
    async def await_wrapper(*args, **kwargs):
        note(original.__qualname__, args, kwargs)
        return await original(*args, **kwargs)
    return await_wrapper if inspect.iscoroutinefunction(original) else wrapper

def with_wrapt(original):
    def wrapper(wrapped, instance, args, kwargs):
        note(original.__qualname__, args, kwargs)
        return wrapped(*args, **kwargs)
    return wrapt.FunctionWrapper(original, wrapper)
"""
EVERY_METHOD = """
import aiomysql, asyncpg, psycopg, psycopg2.pool, psycopg_pool, pymysql, sqlalchemy
from django.db.backends.base.base import BaseDatabaseWrapper
for kind in (
    *(psycopg.Connection, psycopg.AsyncConnection, psycopg.Cursor, psycopg.AsyncCursor),
    *(psycopg_pool.ConnectionPool, psycopg_pool.AsyncConnectionPool, asyncpg.Connection, asyncpg.Pool),
    *(psycopg2.pool.ThreadedConnectionPool, psycopg2.pool.SimpleConnectionPool),
    *(pymysql.connections.Connection, pymysql.cursors.Cursor),
    *(aiomysql.Connection, aiomysql.Cursor, aiomysql.Pool),
    *(sqlalchemy.Pool, sqlalchemy.pool.base._ConnectionRecord, BaseDatabaseWrapper),
):
    for name, method in list(vars(kind).items()):
        if inspect.isfunction(method) and not name.startswith("__"):
            setattr(kind, name, {wrap}(method))
{ours}
from tests.drivers.every_stack import transact_on_all
transact_on_all()
print(json.dumps({{name: sorted(shapes) for name, shapes in calls.items()}}))
"""


@pytest.mark.parametrize("wrap", ["with_wraps", "without_wraps", "with_wrapt"])
def test_with_every_method_wrapped(wrap, postgres, mysql, receiver, tmp_path):
    with variables_for(postgres, mysql) as variables:
        bare, observed = (
            run_program(WRAPPERS + EVERY_METHOD.format(wrap=wrap, ours=ours), tmp_path, receiver, **variables)
            for ours in ("", OURS)
        )
    assert "pooltrace" not in observed.stderr.replace(str(variables["PYTHONPATH"]), "")
    (_, expected), (windows, calls) = (map(json.loads, run.stdout.splitlines()) for run in (bare, observed))
    in_both = expected.keys() & calls.keys()
    assert {"ConnectionPool.getconn", "ThreadedConnectionPool.getconn", "Cursor.execute"} <= in_both
    assert {name: calls[name] for name in in_both} == {name: expected[name] for name in in_both}
    for stack in AVAILABLE:
        assert_measured(stack, windows[stack.name], receiver)


def run(source, postgres, receiver, tmp_path):
    """`source` switches the agent on at its line OURS."""
    return run_program(WRAPPERS + source.replace("OURS\n", OURS), tmp_path, receiver, DSN=postgres.dsn)


def counts(receiver, phase, attribute):
    ours = (span.attributes for span in receiver.spans() if span.scope == "pooltrace")
    return [each[attribute] for each in ours if each["pooltrace.phase"] == phase]


def test_wrappers_with_defaults_and_parameters_of_their_own(postgres, receiver, tmp_path):
    source = """
import os, psycopg, psycopg_pool
getconn, execute = psycopg_pool.ConnectionPool.getconn, psycopg.Cursor.execute

@functools.wraps(getconn)
def patient(*args, **kwargs):
    kwargs.setdefault("timeout", 5)
    return getconn(*args, **kwargs)

def labelled(self, sql, params=None, label=None, **kwargs):
    return execute(self, sql, params, **kwargs)

psycopg_pool.ConnectionPool.getconn, psycopg.Cursor.execute = patient, labelled
for name in ("fetchone", "stream", "copy"):
    setattr(psycopg.Cursor, name, with_wraps(getattr(psycopg.Cursor, name)))
OURS
with psycopg_pool.ConnectionPool(os.environ["DSN"], min_size=1, open=True) as pool:
    cursor = pool.getconn().cursor()
    cursor.execute(sql="SELECT generate_series(1, 3)", label="mine")
    assert [cursor.fetchone(extra=1) for _ in range(4)] == [(1,), (2,), (3,), None]
    assert list(cursor.stream(query="VALUES (1), (2)", extra=1)) == [(1,), (2,)]
    with cursor.copy(statement="COPY (SELECT 1) TO STDOUT", extra=1) as copy:
        assert list(copy.rows()) == [("1",)]
    pool.putconn(cursor.connection)
"""
    run(source, postgres, receiver, tmp_path)
    assert [text.split()[0] for text in counts(receiver, "execute", "db.query.text")] == [
        "SELECT",
        "VALUES",
        "COPY",
    ]
    assert counts(receiver, "read", "db.response.returned_rows") == [3, 2]
    assert receiver.total("db.client.connection.use_time") == 1


def test_a_mock_records_the_call_as_it_was_made(postgres, receiver, tmp_path):
    source = """
import os, psycopg
spy = unittest.mock.patch.object(psycopg.Cursor, "execute", autospec=True, side_effect=psycopg.Cursor.execute)
execute = spy.start()
OURS
with psycopg.connect(os.environ["DSN"]) as connection:
    (cursor := connection.cursor()).execute(query="SELECT 1")
assert (execute.call_args.args, execute.call_args.kwargs) == ((cursor,), {"query": "SELECT 1"})
"""
    run(source, postgres, receiver, tmp_path)
    assert counts(receiver, "execute", "db.query.text") == ["SELECT ?"]


def test_another_instrumentor_can_take_its_wrapper_off(postgres, receiver, tmp_path):
    source = """
import os, psycopg
from opentelemetry.instrumentation.utils import unwrap
psycopg.Cursor.execute = with_wrapt(psycopg.Cursor.execute)
OURS
unwrap(psycopg.Cursor, "execute")
with psycopg.connect(os.environ["DSN"]) as connection:
    connection.execute("SELECT 1")
assert not calls
"""
    run(source, postgres, receiver, tmp_path)
    assert counts(receiver, "execute", "db.query.text") == ["SELECT ?"]


def test_wrappers_of_worker_threads_get_the_callers_arguments(postgres, receiver, tmp_path):
    source = """
import anyio, concurrent.futures.thread as thread
from anyio._backends._asyncio import AsyncIOBackend
original, seen = AsyncIOBackend.run_sync_in_worker_thread.__func__, []

@functools.wraps(original)
def spying(backend, func, args, **options):
    seen.append((func, args))
    return original(backend, func, args, **options)

AsyncIOBackend.run_sync_in_worker_thread = classmethod(spying)
thread._WorkItem.run = with_wraps(thread._WorkItem.run)
OURS
thread._WorkItem.run = functools.partialmethod(thread._WorkItem.run, extra=1)
assert anyio.run(anyio.to_thread.run_sync, abs, -1) == 1
assert seen == [(abs, (-1,))]
assert thread.ThreadPoolExecutor().submit(abs, -2).result(30) == 2
"""
    assert "run_sync_in_worker_thread" in run(source, postgres, receiver, tmp_path).stderr


@pytest.mark.parametrize("ours_first", [True, False])
def test_uninstrumenting_leaves_only_the_other_wrapper(ours_first, postgres, receiver, tmp_path):
    theirs = "psycopg.Cursor.execute = with_wrapt(vars(psycopg.Cursor)['execute'])\n"
    both = f"OURS\n{theirs}" if ours_first else f"{theirs}OURS\n"
    source = f"""
import psycopg
original = psycopg.Cursor.execute
{both}
PooltraceInstrumentor().uninstrument()
assert vars(psycopg.Cursor)["execute"].__wrapped__ is original
"""
    run(source, postgres, receiver, tmp_path)
