"""What only a fresh process can show: the order of imports and of set-up, and what gets imported."""

import pytest

from tests.support.programs import run_program

DBAPI = """
import os
from {module} import connect as early_connect
import {module} as driver

def work(connect):
    connection = connect({arguments})
    cursor = connection.cursor()
    cursor.execute("select %s", (1,))
    assert cursor.fetchall()[0] == (1,)
    connection.rollback()
    connection.close()
"""
ASYNCPG = """
import asyncio, os
from asyncpg import connect as early_connect
import asyncpg as driver

def work(connect):
    async def main():
        connection = await connect(os.environ["DSN"])
        assert await connection.fetchval("select $1::int", 1) == 1
        await connection.execute("select 2")
        await connection.close()
    asyncio.run(main())
"""
AIOMYSQL = """
import asyncio, os
from aiomysql import connect as early_connect

def work(connect):
    async def main():
        async with connect({arguments}) as connection, connection.cursor() as cursor:
            await cursor.execute("select %s", (1,))
            assert await cursor.fetchall() == ((1,),)
            await connection.rollback()
    asyncio.run(main())
"""
MYSQL = "host='127.0.0.1', port=int(os.environ['PORT']), user='pooltrace', password=os.environ['PASSWORD']"
PROGRAMS = {
    "asyncpg": ASYNCPG,
    "psycopg2": DBAPI.format(module="psycopg2", arguments="os.environ['DSN']"),
    "pymysql": DBAPI.format(module="pymysql", arguments=MYSQL),
    "mysqlclient": DBAPI.format(module="MySQLdb", arguments=MYSQL),
    "aiomysql": AIOMYSQL.format(arguments=MYSQL),
}
PEERS = {
    "asyncpg": "AsyncPGInstrumentor",
    "psycopg2": "Psycopg2Instrumentor",
    "pymysql": "PyMySQLInstrumentor",
    "mysqlclient": "MySQLClientInstrumentor",
}
OURS = "from pooltrace import PooltraceInstrumentor\nPooltraceInstrumentor().instrument()\n"
PROVIDER = """
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
"""


def drivers(*names):
    marked = [pytest.param(name, marks=[pytest.mark.mysqlclient] * (name == "mysqlclient")) for name in names]
    return pytest.mark.parametrize("driver", marked)


@pytest.fixture
def run(request, driver, tmp_path, receiver):
    server = request.getfixturevalue("mysql" if "mysql" in driver else "postgres")
    account = {"DSN": server.dsn, "PORT": server.port, "PASSWORD": server.password}
    return lambda source, **variables: run_program(source, tmp_path, receiver, **account, **variables)


def phases(receiver):
    ours = sorted(
        (span for span in receiver.spans() if span.scope == "pooltrace"), key=lambda span: span.start
    )
    return [span.attributes["pooltrace.phase"] for span in ours]


def all_phases(driver):
    return ["connect", "execute", "read", "execute" if driver == "asyncpg" else "rollback"]


@drivers(*PROGRAMS)
def test_a_connect_that_was_imported_before_the_agent(driver, run, receiver):
    run(f"{PROGRAMS[driver]}{OURS}work(early_connect)")
    assert phases(receiver) == all_phases(driver)


@drivers(*PEERS)
@pytest.mark.parametrize("ours_first", [True, False])
def test_beside_the_official_instrumentor(driver, ours_first, run, receiver):
    module = f"opentelemetry.instrumentation.{driver}"
    theirs = f"from {module} import {PEERS[driver]} as Peer\nPeer().instrument(skip_dep_check=True)\n"
    if driver == "mysqlclient":  # All that its instrumentor does is this call.
        theirs = "from opentelemetry.instrumentation.dbapi import wrap_connect\n"
        theirs += f"wrap_connect({module!r}, driver, 'connect', 'mysql')\n"
    set_up = OURS + theirs if ours_first else theirs + OURS
    finished = run(f"{PROGRAMS[driver]}{PROVIDER}{set_up}work(driver.connect)")

    assert phases(receiver) == [phase for phase in all_phases(driver) if phase != "execute"]
    assert sum(span.scope == module for span in receiver.spans()) == all_phases(driver).count("execute")
    assert receiver.total("db.client.operation.duration") == 2
    assert finished.stderr.count(f"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS={driver}") == 1


@drivers("psycopg2", "pymysql", "mysqlclient")
def test_the_hooks_import_nothing_that_gevent_has_to_patch_first(driver, run):
    module = {"psycopg2": "psycopg2.pool", "mysqlclient": "MySQLdb"}.get(driver, driver)
    program = f"import sys, {module}\nprint(sorted({{'ssl', 'asyncio', 'wrapt'}} & set(sys.modules)))\n"
    hooked = f"{program}assert sys.modules['pooltrace.integrations.registry'].is_hooked({module!r})"
    assert run(hooked, POOLTRACE_ENABLED="true").stdout == run(program).stdout


@drivers("pymysql")
def test_pymysql_standing_in_for_mysqlclient(driver, run, receiver):
    stand_in = "import pymysql\npymysql.install_as_MySQLdb()\n"
    finished = run(f"{stand_in}{PROGRAMS['mysqlclient']}{OURS}work(driver.connect)")
    assert (phases(receiver), finished.stderr) == (all_phases(driver), "")


@drivers("psycopg2", "pymysql")
def test_each_forked_worker_reports_as_itself(driver, run, receiver):
    forking = """
import multiprocessing
work(early_connect)
worker = multiprocessing.get_context("fork").Process(target=work, args=(early_connect,))
worker.start()
worker.join()
"""
    run(PROGRAMS[driver] + forking, POOLTRACE_ENABLED="true")
    assert phases(receiver) == all_phases(driver) * 2
    assert len({span.resource["service.instance.id"] for span in receiver.spans()}) == 2
