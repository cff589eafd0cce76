"""The application's own psycopg2 classes stay its own, and each of their statements is measured once."""

import gc
import io
import pickle
import weakref
from contextlib import closing

import psycopg2
import pytest
import sqlalchemy
from psycopg2 import extensions, extras

from pooltrace import PooltraceInstrumentor
from tests.drivers.observed import in_transaction, rows_read, statements
from tests.support.agent import running_agent
from tests.support.programs import run_program

native_execute = extensions.cursor.execute


@pytest.fixture
def connection(shop):
    with closing(psycopg2.connect(shop.dsn)) as opened:
        yield opened


def bare_decorator(function):
    return lambda self, *args: function(self, *args)


class Empty(extensions.cursor):
    __slots__ = ()


class Connection(extensions.connection):
    pass


class OldStyleSuper(extensions.cursor):
    def execute(self, query, vars=None):
        return super(self.__class__, self).execute(query, vars)


class ByName(extensions.cursor):
    def execute(self, sql, args=None):
        psycopg2.extensions.cursor.execute(self, sql, args)

    def fetchall(self):
        return extensions.cursor.fetchall(self)


class ByAlias(extensions.cursor):
    fetchall = extensions.cursor.fetchall

    @bare_decorator
    def execute(self, query):
        native_execute(self, query)


class NamesItsParent(Empty):
    def execute(self, query):
        Empty.execute(self, query)


class NamesAParentThatNamesTheCType(ByName):
    def execute(self, query):
        ByName.execute(self, query)


class SkipsItsParent(extras.NamedTupleCursor):
    def execute(self, query):
        extensions.cursor.execute(self, query)


class Mixin:
    def execute(self, query):
        return super().execute(query)


class MixinFirst(Mixin, extensions.cursor):
    pass


class MixinLast(extensions.cursor, Mixin):
    pass


class Diamond(ByName, extras.NamedTupleCursor):
    pass


CURSORS = [
    *(extras.DictCursor, extras.RealDictCursor, extras.NamedTupleCursor, Empty, OldStyleSuper, ByName),
    *(ByAlias, NamesItsParent, NamesAParentThatNamesTheCType, SkipsItsParent, MixinFirst, MixinLast, Diamond),
]


@pytest.mark.parametrize("name", [None, "named"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_cursor_is_of_the_class_asked_for_and_is_measured_once(agent, connection, name, order):
    for count, kind in enumerate(CURSORS[::order], 1):
        with connection.cursor(name, cursor_factory=kind) as cursor:
            cursor.execute(f"select generate_series(1, {count}) as {kind.__name__}")
            assert len(cursor.fetchall()) == count
        assert type(cursor) is kind
        assert pickle.loads(pickle.dumps(type(cursor))) is kind
    assert [text.split()[-1] for text in statements(agent)] == [kind.__name__ for kind in CURSORS[::order]]
    assert rows_read(agent) == list(range(1, len(CURSORS) + 1))


def test_no_code_of_a_class_or_its_metaclass_is_run(agent, shop):
    calls = []

    class Watching(type):
        def __init__(cls, *args):
            calls.append("metaclass")

        def __setattr__(cls, name, value):
            calls.append(name)

        def __eq__(cls, other):  # Which also makes the class unhashable.
            calls.append("==")

    class Connection(extensions.connection, metaclass=Watching):
        def __init_subclass__(cls):
            calls.append("subclass")

    class Cursor(extensions.cursor, metaclass=Watching):
        def __init_subclass__(cls):
            calls.append("subclass")

        def execute(self, query):
            extensions.cursor.execute(self, query)

    calls.clear()
    with closing(psycopg2.connect(shop.dsn, connection_factory=Connection)) as connection, connection:
        (cursor := connection.cursor(cursor_factory=Cursor)).execute("select 1")
    assert (type(connection) is Connection, type(cursor) is Cursor, calls) == (True, True, [])
    assert agent.phases() == ["execute", "commit"]


def test_what_an_override_really_sends_is_measured(agent, connection):
    class Counting(extensions.cursor):
        queries = 0

        def execute(self, query):
            type(self).queries += 1
            super().execute("set local work_mem = '8MB'")
            super().execute(f"{query} as renamed")

    connection.cursor(cursor_factory=Counting).execute("select 1")
    assert Counting.queries == 1
    assert statements(agent) == ["set local work_mem = ?", "select ? as renamed"]


def test_a_connection_class_that_names_the_c_type(agent, shop):
    class Connection(extensions.connection):
        def cursor(self):
            return extensions.connection.cursor(self, cursor_factory=Empty)

        def commit(self):
            extensions.connection.commit(self)

    with closing(psycopg2.connect(shop.dsn, connection_factory=Connection)) as connection, connection:
        connection.cursor().execute("select 1")
    assert agent.phases() == ["execute", "commit"]


def test_classes_behind_factory_functions_are_measured(agent, shop):
    with (
        closing(psycopg2.connect(shop.dsn, lambda dsn: extras.DictConnection(dsn))) as connection,
        connection,
    ):
        connection.cursor(cursor_factory=lambda *args: Empty(*args)).execute("select 1")
    assert agent.phases() == ["execute", "commit"]


def test_a_sibling_that_the_agent_never_saw_is_not_skipped(agent, shop):
    class Both(Empty, extras.LoggingCursor):
        pass

    with closing(psycopg2.connect(shop.dsn, extras.LoggingConnection)) as connection:
        connection.initialize(log := io.StringIO())
        connection.cursor(cursor_factory=Empty)
        Both(connection).execute("select 1")
    assert (log.getvalue(), statements(agent)) == ("select 1\n", ["select ?"])


def test_connections_whose_transactions_cannot_be_followed_stay_unmeasured(agent, shop):
    with closing(psycopg2.connect(shop.dsn, extras.DictConnection)) as measured:
        measured.cursor()
    with closing(extensions.connection(shop.dsn)) as direct:
        direct.cursor(cursor_factory=extras.DictCursor).execute("select 1")
        direct.commit()
        assert not in_transaction(agent)
    with closing(psycopg2.connect(shop.dsn, extras.DictConnection, async_=True)) as asynchronous:
        extras.wait_select(asynchronous)
        (cursor := asynchronous.cursor()).execute("select 1")
        extras.wait_select(asynchronous)
        assert cursor.fetchall() == [[1]]
    assert agent.phases() == []


def test_uninstrument_puts_the_classes_back(agent, connection):
    def looks():
        return [(list(map(id, kind.__mro__)), dict(vars(kind))) for kind in CURSORS]

    before = looks()
    for kind in CURSORS:
        connection.cursor(cursor_factory=kind).execute("select 1")
    PooltraceInstrumentor().uninstrument()
    assert looks() == before
    PooltraceInstrumentor().instrument(
        tracer_provider=agent.tracer_provider, meter_provider=agent.meter_provider
    )
    for kind in CURSORS:
        connection.cursor(cursor_factory=kind).execute("select 1")
    assert len(statements(agent)) == 2 * len(CURSORS)


def test_a_class_is_freed(agent, connection):
    class Passing(extensions.cursor):
        def execute(self, query):
            extensions.cursor.execute(self, query)

    connection.cursor(cursor_factory=Passing).execute("select 1")
    reference = weakref.ref(Passing)
    del Passing
    gc.collect()
    assert (reference(), statements(agent)) == (None, ["select ?"])


def test_the_official_instrumentors_classes(tmp_path, receiver, postgres):
    program = """
        import os, psycopg2, psycopg2.extras
        from opentelemetry.instrumentation.psycopg2 import Psycopg2Instrumentor
        from opentelemetry.sdk._configuration import _OTelSDKConfigurator
        from pooltrace import PooltraceInstrumentor

        _OTelSDKConfigurator().configure()
        Psycopg2Instrumentor().instrument()
        PooltraceInstrumentor().instrument()
        for factory in (None, psycopg2.extras.RealDictCursor):
            connection = psycopg2.connect(os.environ["DSN"], cursor_factory=factory)
            cursor = connection.cursor()
            cursor.execute("select 1")
            assert type(cursor) is connection.cursor_factory
    """
    exporters = dict.fromkeys(("OTEL_TRACES_EXPORTER", "OTEL_METRICS_EXPORTER"), "otlp_proto_http")
    run_program(program, tmp_path, receiver, DSN=postgres.dsn, **exporters)
    assert [span.scope for span in receiver.spans() if span.name == "select"] == [
        "opentelemetry.instrumentation.psycopg2"
    ] * 2
    assert sum(point.count for point in receiver.points("db.client.operation.duration")) == 2


def test_an_older_connection_of_an_adopted_class_is_measured_once_under_sqlalchemy(receiver, postgres):
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg2://", creator=lambda: psycopg2.connect(postgres.dsn, Connection)
    )
    engine.connect().close()
    with running_agent(receiver) as agent:
        with engine.connect() as older, engine.connect() as newer:
            older.exec_driver_sql("select 1 as older")
            newer.exec_driver_sql("select 1 as newer")
        engine.dispose()
        assert statements(agent) == ["select ? as older", "select ? as newer"]
