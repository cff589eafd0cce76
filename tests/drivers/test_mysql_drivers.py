"""PyMySQL, mysqlclient and aiomysql, through one sync face."""

import asyncio
import contextlib
import inspect
import socket
import threading
import warnings
from importlib import import_module

import pymysql
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pooltrace.model.activities import IN_TRANSACTION
from tests.contract.databases import CANARY
from tests.drivers.observed import errors, in_transaction, rows_read, statements
from tests.support.agent import runtime

ROWS = "with recursive counted(n) as (select 1 union all select n + 1 from counted where n < 500) "


class Driver:
    def __init__(self, name, shop):
        self.name, self.shop = name, shop
        self.module, self.cursors = import_module(name), import_module(f"{name}.cursors")
        self.loop = asyncio.new_event_loop()
        self.opened = []

    def __call__(self, result):
        async def awaited():
            return await result

        return self.loop.run_until_complete(awaited()) if inspect.isawaitable(result) else result

    def connect(self, **options):
        database = {"db" if self.name == "aiomysql" else "database": self.shop.database}
        self.opened.append(self(self.module.connect(**self.shop.address | database | options)))
        return self.opened[-1]

    def cursor(self, connection, kind="Cursor"):
        return self(connection.cursor(getattr(self.cursors, kind)))

    def iterate(self, cursor):
        async def rows():
            return [row async for row in cursor]

        return self(rows()) if self.name == "aiomysql" else list(cursor)

    def close(self):
        for connection in self.opened:
            if self.name == "aiomysql" or connection.open:
                connection.close()
        self(asyncio.sleep(0))
        self.loop.close()


@pytest.fixture(params=["pymysql", pytest.param("MySQLdb", marks=pytest.mark.mysqlclient), "aiomysql"])
def do(request, mysql_shop):
    driver = Driver(request.param, mysql_shop)
    yield driver
    driver.close()


def test_every_cursor_and_way_to_fetch_makes_one_read(agent, do):
    connection = do.connect(init_command="set @ready = 1")
    for kind in ("Cursor", "DictCursor", "SSCursor", "SSDictCursor"):
        cursor = do.cursor(connection, kind)
        do(cursor.execute(query=f"{ROWS} select n from counted where n > %s", args=(0,)))
        assert len(do.iterate(cursor)) == 500
        do(cursor.execute(f"{ROWS} select n from counted"))
        assert do(cursor.fetchone()) in ((1,), {"n": 1})
        assert (len(do(cursor.fetchmany(size=9))), len(do(cursor.fetchall()))) == (9, 490)
        do(cursor.close())
    assert len(statements(agent)) == 8
    assert rows_read(agent) == [500] * 8


def test_an_unbuffered_cursors_wait_is_reading(agent, do):
    connection = do.connect()
    # Rows larger than the server's buffer are sent as they are made.
    slow = f"{ROWS} select repeat('x', 40000), sleep(0.03) from counted limit 6"
    for finish in ("fetchall", "close"):
        cursor = do.cursor(connection, "SSCursor")
        before = agent.seconds()["read"]
        do(cursor.execute(slow))
        do(getattr(cursor, finish)())
        assert agent.seconds()["read"] - before >= 0.03
    assert rows_read(agent) == [6]


def test_a_connection_lost_while_reading_fails_the_read(agent, do):
    cursor = do.cursor(do.connect(), "SSCursor")
    do(cursor.execute(f"{ROWS} select repeat('x', 40000), sleep(if(n < 4, 0, 30)) from counted"))
    do(cursor.fetchone())
    do.shop.kill(do.shop.sleeper())
    with pytest.raises(do.module.OperationalError):
        do(cursor.fetchall())
    if do.name == "pymysql":
        cursor._result.unbuffered_active = False  # Or its finalizer reads from the closed socket.
    assert (agent.span("read").status_code, errors(agent)) == ("ERROR", {"network_error": 1})


def test_batches_are_one_statement_with_the_template(agent, do):
    cursor = do.cursor(do.connect())
    insert, update = "insert into orders values (%s, %s)", "update orders set email = %s where id = %s"
    assert do(cursor.executemany(insert, [(n, CANARY) for n in range(3)])) == 3
    assert do(cursor.executemany(update, ((f"{CANARY}.", n) for n in range(2)))) == 2
    do(cursor.executemany(insert, []))
    assert statements(agent) == [insert, update]
    assert [span.attributes.get("db.operation.batch.size") for span in agent.spans("execute")] == [3, None]


def test_a_procedure_with_two_results(agent, do):
    do.shop.ask(
        "drop procedure if exists report",
        "create procedure report(who text) begin select who; do sleep(0.1); select 1 union select 2; end",
    )
    cursor = do.cursor(do.connect())
    do(cursor.execute("select 1"))
    do(cursor.callproc("report", (CANARY,)))
    assert do(cursor.fetchall()) == ((CANARY,),)
    assert do(cursor.nextset())
    assert len(do(cursor.fetchall())) == 2
    do(cursor.close())
    assert statements(agent) == ["select ?", "CALL `report`(?)"]
    assert rows_read(agent) == [1, 2]
    assert agent.seconds()["execute"] + agent.seconds()["read"] >= 0.09


def test_odd_statements_and_mysqls_own_literals(agent, do):
    connection = do.connect()
    cursor = do.cursor(connection)
    do(cursor.execute("/* ping */"))
    with pytest.raises(do.module.MySQLError):
        do(cursor.execute("  "))
    do(cursor.execute(f"select length('{CANARY * 50_000}')".encode()))
    do(cursor.execute(f"""select "{CANARY}", 'it\\'s {CANARY}' # {CANARY}"""))
    do(connection.query(f"set @who = '{CANARY}'"))
    assert [span.name for span in agent.spans("execute")] == ["app", "app", "select", "select", "set"]
    do(cursor.close())
    with pytest.raises(do.module.ProgrammingError):
        do(cursor.execute("select 1"))


def test_error_numbers_become_kinds(agent, do):
    cursor = do.cursor(do.connect())
    do.shop.ask("insert into orders values (1, '')", "begin", "select * from orders for update")
    with pytest.raises(do.module.MySQLError):
        do(cursor.execute("select * from orders for update nowait"))
    do.shop.ask("rollback")
    endless = (
        f"{ROWS} select count(*) from counted a, counted b, counted c, counted d where a.n+b.n > c.n+d.n"
    )
    limit = "max_statement_time = 0.02" if do.shop.system == "mariadb" else "max_execution_time = 20"
    do(cursor.execute(f"set {limit}"))
    with pytest.raises(do.module.MySQLError):
        do(cursor.execute(endless))
    assert errors(agent) == {"db_lock_timeout": 1, "db_statement_timeout": 1}


def test_a_connection_lost_during_commit_leaves_the_outcome_unknown(agent, do):
    connection = do.connect()
    do(do.cursor(connection).execute("insert into orders values (1, '')"))
    do.shop.end_sessions()
    with pytest.raises(do.module.OperationalError):
        do(connection.commit())
    assert errors(agent) == {"commit_outcome_unknown": 1}
    assert not in_transaction(agent)


def test_connect_failures(agent, do):
    with pytest.raises(do.module.OperationalError):
        do.connect(password=CANARY)
    assert agent.span("connect").attributes["db.response.status_code"] == "1045"
    assert errors(agent) == {"connect_error": 1}
    if do.name != "aiomysql":  # Its limit does not cover the server's greeting.
        with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(do.module.OperationalError):
            do.connect(port=silent.getsockname()[1], connect_timeout=1, read_timeout=1)
        assert errors(agent) == {"connect_error": 1, "connect_timeout": 1}


def test_a_server_that_calls_itself_mariadb(agent, do):
    """A relay of ours changes the version in the real server's greeting."""

    def relay(listener):
        with listener.accept()[0] as client, socket.create_connection((do.shop.host, do.shop.port)) as server:
            greeting = server.recv(4096)
            body = greeting[4:].replace(b"\0", b"-MariaDB\0", 1)
            client.sendall(len(body).to_bytes(3, "little") + greeting[3:4] + body)
            threading.Thread(target=pump, args=(server, client), daemon=True).start()
            pump(client, server)

    def pump(source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=(listener,), daemon=True).start()
        do(do.cursor(do.connect(port=listener.getsockname()[1])).execute("select 1"))
    assert {span.attributes["db.system.name"] for span in agent.spans()} == {"mariadb"}


STEPS = [
    *(
        "select 1",
        "select now() from dual",
        "select * from orders",
        "(select id from orders) union (select 1)",
    ),
    *("insert into orders values (1, '')", "delete from orders", "select * from missing", "not sql"),
    *("begin", "start transaction", "commit", "rollback", "commit and chain", "savepoint one"),
    *("drop table if exists other", "drop temporary table if exists other", "set @a = 1", "show warnings"),
    *(".begin", ".commit", ".rollback", True, False),
]


@pytest.mark.filterwarnings("ignore:Unknown table")
@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(STEPS), min_size=3, max_size=12))
def test_the_transaction_state_is_the_servers(do, steps):
    connection = do.opened[0] if do.opened else do.connect()
    cursor = do.cursor(connection)
    do(connection.rollback())
    do(connection.autocommit(False))
    for step in steps:
        with contextlib.suppress(do.module.MySQLError):
            if isinstance(step, bool):
                do(connection.autocommit(step))
            else:
                do(getattr(connection, step[1:])() if step[0] == "." else cursor.execute(step))
        believed = runtime().tracker.sessions[id(connection)].status
        assert (believed == IN_TRANSACTION) == server_says_in_transaction(do, connection), step


def server_says_in_transaction(do, connection):
    """The server refuses this statement inside a transaction. The agent must not learn from it."""
    session = runtime().tracker.sessions[id(connection)]
    session.muted = True
    try:
        do(do.cursor(connection).execute("set transaction read write"))
    except do.module.MySQLError as error:
        return error.args[0] == 1568
    finally:
        session.muted = False
    return False


def test_pymysqls_warnings_still_point_at_the_application(agent, mysql_shop):
    with pymysql.connect(database="app", **mysql_shop.address) as connection:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            connection.cursor().execute("select %s", 1)
        assert type(connection) is pymysql.connect is pymysql.connections.Connection
    assert {warning.filename for warning in caught} <= {__file__}
    assert caught or pymysql.VERSION < (1, 2)


def test_a_pymysql_connection_that_opens_late_and_again(agent, mysql_shop):
    connection = pymysql.connect(database="app", defer_connect=True, **mysql_shop.address)
    backends = []
    for _ in range(2):
        connection.connect()
        connection.cursor().execute("select 1")
        backends += mysql_shop.sessions()
        connection.close()
        mysql_shop.end_sessions()
    for phase in ("connect", "execute"):
        assert [span.attributes["pooltrace.backend.id"] for span in agent.spans(phase)] == backends


@pytest.mark.mysqlclient
def test_mysqlclient_with_an_option_file(agent, mysql_shop, tmp_path):
    options = "".join(f"{name}={value}\n" for name, value in mysql_shop.address.items())
    (path := tmp_path / "my.cnf").write_text(f"[client]\n{options}")
    with import_module("MySQLdb").connect(
        host=mysql_shop.host, port=mysql_shop.port, read_default_file=str(path)
    ) as connection:
        connection.cursor().execute("select 1")
    servers = {(span.attributes["server.address"], span.attributes["server.port"]) for span in agent.spans()}
    assert (agent.phases(), servers) == (["execute"], {(mysql_shop.host, mysql_shop.port)})
