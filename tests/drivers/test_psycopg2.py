import abc
import gc
import io
import logging
import pickle
import weakref
from contextlib import closing

import psycopg2
import pytest
from psycopg2 import extensions, extras, pool, sql

from pooltrace import PooltraceInstrumentor
from tests.contract.databases import CANARY
from tests.drivers.observed import destroyed, errors, idle_and_used, in_transaction, rows_read, statements


@pytest.fixture
def connection(shop):
    with closing(psycopg2.connect(shop.dsn)) as opened:
        yield opened


class CallsTheCTypeByName(extensions.cursor):
    """As psycopg2's manual writes it."""

    def execute(self, sql, args=None):
        extensions.cursor.execute(self, sql, args)


class Grandchild(CallsTheCTypeByName):
    __slots__ = ("extra",)

    def execute(self, *args, **kwargs):
        return super().execute(*args, **kwargs)


class WithMetaclass(extensions.cursor, metaclass=abc.ABCMeta):
    pass


@pytest.mark.parametrize("name", [None, "named"])
def test_every_cursor_class_gives_its_own_rows_and_one_span_of_each_kind(agent, connection, name):
    row_types = {
        extensions.cursor: "tuple",
        extras.DictCursor: "DictRow",
        extras.RealDictCursor: "RealDictRow",
        extras.NamedTupleCursor: "Record",
        CallsTheCTypeByName: "tuple",
        Grandchild: "tuple",
        WithMetaclass: "tuple",
    }
    for factory, row_type in row_types.items():
        with connection.cursor(name, cursor_factory=factory) as cursor:
            cursor.execute("select generate_series(1, %s) as n", (500,))
            assert {type(row).__name__ for row in cursor} == {row_type}
            assert isinstance(cursor, factory)
            assert row_types[type(cursor)] == row_type  # Equal to the class that was asked for.
            assert repr(type(cursor)) == repr(factory)
    assert statements(agent) == ["select generate_series(?, %s) as n"] * len(row_types)
    assert rows_read(agent) == [500] * len(row_types)


@pytest.mark.parametrize(
    ("factory", "row"),
    [
        (extras.RealDictConnection, {"n": 1}),
        (extras.DictConnection, [1]),
        (extras.NamedTupleConnection, (1,)),
        (extras.MinTimeLoggingConnection, (1,)),
    ],
)
def test_connection_classes_work_as_before(agent, shop, factory, row):
    with closing(psycopg2.connect(shop.dsn, connection_factory=factory)) as connection:
        if logs := factory is extras.MinTimeLoggingConnection:
            connection.initialize(log := io.StringIO(), mintime=-1)
        with connection, connection.cursor() as cursor:
            cursor.execute("select 1 as n")
            assert cursor.fetchone() == row
    assert isinstance(connection, factory)
    assert not logs or "select 1 as n" in log.getvalue()
    assert agent.phases() == ["execute", "read", "commit"]


def test_the_objects_are_still_psycopg2s(connection):
    cursor = connection.cursor(cursor_factory=extras.DictCursor)
    extensions.register_type(extensions.new_type((23,), "WORD", lambda text, _: f"<{text}>"), connection)
    cursor.execute(query="select %s as n", vars=(1,))
    assert pickle.loads(pickle.dumps(cursor.fetchmany(size=1)))[0]["n"] == "<1>"
    assert extensions.quote_ident("a b", connection) == '"a b"'
    assert (connection.cursor_factory, repr(connection)[:18]) == (None, "<connection object")
    for plain in (connection, connection.cursor()):
        with pytest.raises(AttributeError):
            plain.extra = 1
    with pytest.raises(TypeError):
        connection.cursor(cursor_factory=lambda *_: object())


def test_an_override_gets_its_own_keywords(agent, connection):
    connection.cursor(cursor_factory=CallsTheCTypeByName).execute(args=(1,), sql="select %s")
    assert statements(agent) == ["select %s"]


def test_a_function_that_makes_the_c_type_is_passed_through(agent, shop, caplog):
    with closing(
        psycopg2.connect(shop.dsn, connection_factory=lambda dsn: extensions.connection(dsn))
    ) as made:
        assert type(made) is extensions.connection
    assert [record.levelno for record in caplog.records if "factory function" in record.message] == [
        logging.WARNING
    ]


def test_an_asynchronous_connection_is_left_alone(agent, shop):
    with closing(psycopg2.connect(shop.dsn, async_=True)) as connection:
        extras.wait_select(connection)
        assert type(connection) is extensions.connection
    assert agent.spans() == []


def test_odd_statements_behave_as_without_the_agent(agent, shop, connection):
    cursor = connection.cursor()
    for empty in ("/* ping */", "  "):
        with pytest.raises(psycopg2.ProgrammingError, match="empty query"):
            cursor.execute(empty)
    with pytest.raises(TypeError):
        cursor.execute(7)
    cursor.execute(f"select length('{CANARY * 50_000}')".encode())
    assert cursor.fetchone() == (len(CANARY) * 50_000,)
    assert [span.name for span in agent.spans("execute")] == [shop.database] * 3 + ["select"]


def test_values_that_extras_inlines_stay_inside(agent, connection):
    cursor = connection.cursor()
    extras.execute_values(cursor, "insert into orders values %s", [(n, f"{n}{CANARY}") for n in range(150)])
    extras.execute_batch(cursor, "update orders set email = %s where id = %s", [(CANARY, 1)])
    cursor.executemany("delete from orders where email = %s", [(CANARY,)] * 3)
    cursor.execute(sql.SQL("select {} from {}").format(sql.Literal(CANARY), sql.Identifier("orders")))
    assert [span.name for span in agent.spans("execute")] == [
        *("insert orders", "insert orders", "update orders", "BATCH delete orders", 'select "orders"')
    ]


def test_copy_and_callproc(agent, connection):
    cursor = connection.cursor()
    cursor.copy_from(io.StringIO(f"1,{CANARY}\n"), "orders", sep=",")
    cursor.copy_to(out := io.StringIO(), table="orders", columns=["id"])
    cursor.copy_expert(f"copy (select '{CANARY}') to stdout", io.StringIO())
    cursor.callproc("upper", [CANARY])
    assert (out.getvalue(), cursor.fetchall()) == ("1\n", [(CANARY.upper(),)])
    assert statements(agent) == [
        *('COPY "orders" FROM STDIN', 'COPY "orders" TO STDOUT'),
        *("copy (select ?) to stdout", "SELECT * FROM upper(?)"),
    ]


def test_a_named_cursors_time_is_in_its_read(agent, connection):
    with connection.cursor("named") as cursor:
        cursor.execute("select pg_sleep(0.1)")
        cursor.fetchone()
    assert agent.span("read").attributes["pooltrace.read.fetch_seconds"] >= 0.1


def test_ways_to_end_a_transaction(agent, connection):
    cursor = connection.cursor()
    connection.commit()  # Nothing is sent.
    connection.rollback()
    assert agent.phases() == []
    with connection, pytest.raises(psycopg2.DataError):
        cursor.execute("select %s::int", (CANARY,))
    assert agent.span("rollback").attributes["pooltrace.commit.rolled_back"] is True
    for end in (connection.reset, lambda: connection.set_isolation_level(3)):
        cursor.execute("select 1")
        assert in_transaction(agent)
        end()
        assert not in_transaction(agent)
    connection.tpc_begin(connection.xid(1, CANARY, "branch"))
    connection.tpc_commit()
    assert agent.phases()[-2:] == ["execute", "commit"]


def test_a_statement_timeout(agent, shop, connection):
    with pytest.raises(extensions.QueryCanceledError):
        connection.cursor().execute(f"set statement_timeout = 20; {shop.SLEEP}")
    assert errors(agent) == {"db_statement_timeout": 1}


def test_connections_fall_silent_with_the_agent(agent, connection):
    cursor = connection.cursor(cursor_factory=CallsTheCTypeByName)
    PooltraceInstrumentor().uninstrument()
    cursor.execute("select 1")
    assert type(connection.cursor()) is extensions.cursor
    PooltraceInstrumentor().instrument(
        tracer_provider=agent.tracer_provider, meter_provider=agent.meter_provider
    )
    assert statements(agent) == []
    connection.cursor(cursor_factory=CallsTheCTypeByName).execute("select 2")
    assert statements(agent) == ["select ?"]


@pytest.mark.parametrize("kind", [pool.SimpleConnectionPool, pool.ThreadedConnectionPool])
def test_keys_overflow_and_closing(agent, shop, kind):
    connections = kind(1, 3, dsn=shop.dsn)
    first, second, third = connections.getconn("key"), connections.getconn(), connections.getconn()
    first.cursor().execute("select 1")
    assert connections.getconn(key="key") is first
    assert idle_and_used(agent) == (0, 3)
    inline = [span.parent_span_id for span in agent.spans("connect")[1:]]
    assert inline == [span.span_id for span in agent.spans("acquire")[1:]]
    first.commit()
    connections.putconn(first, "key")
    connections.putconn(second)
    with pytest.raises(pool.PoolError):
        connections.putconn(second)
    connections.putconn(third, close=True)
    assert idle_and_used(agent) == (1, 0)
    connections.getconn()
    connections.closeall()
    assert idle_and_used(agent) == (0, 0)
    assert destroyed(agent) == {"overflow": 1, "invalidated": 1, "pool_closed": 1}
    assert len(agent.spans("acquire")) == len(agent.spans("lease")) == 4
    assert agent.nonzero("pooltrace.dirty_returns", "state") == {}


def test_a_failed_rollback_on_return_loses_the_slot(agent, shop):
    connections = pool.SimpleConnectionPool(1, 1, shop.dsn)
    borrowed = connections.getconn()
    borrowed.cursor().execute("select 1")
    shop.end_sessions()
    with pytest.raises(psycopg2.Error):
        connections.putconn(borrowed)
    with pytest.raises(pool.PoolError):
        connections.getconn()
    assert agent.span("release").status_code == "ERROR"
    assert [event.attributes["code.file.path"] for event in agent.spans("acquire")[-1].events] == [__file__]
    assert destroyed(agent) == {"broken": 1}


def test_unnamed_pools_stay_apart_and_are_collected(agent, shop):
    pools = [pool.SimpleConnectionPool(1, 1, shop.dsn) for _ in range(3)]
    names = {
        point.attributes["db.client.connection.pool.name"] for point in agent.points("pooltrace.used.peak")
    }
    assert len(names) == 3
    references = [weakref.ref(each) for each in (*pools, pools[0].getconn())]
    del pools
    gc.collect()
    assert [reference() for reference in references] == [None] * 4
    assert idle_and_used(agent) == (0, 0)
