"""On a driver that the agent does not hook, here SQLite, the framework reports the SQL."""

import time

import pytest
from django.db import IntegrityError, transaction
from sqlalchemy import exc, text

from tests.frameworks.setups import BORROW, DESTROYED, django_alias, gauges, pool_names, statements, url_of
from tests.support.agent import POOL
from tests.support.stopwatch import Stopwatch, lasted

ROWS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 500) SELECT i FROM n"


@pytest.fixture
def engine(make_engine, tmp_path):
    return make_engine(f"sqlite:///{tmp_path}/shop.db")


def test_sqlalchemy_statements_and_commits(agent, engine):
    with agent.request("request"), engine.connect() as connection:
        connection.execute(text("CREATE TABLE item (id int PRIMARY KEY)"))
        connection.commit()  # The driver has no transaction open, so it sends nothing.
        connection.execute(text("INSERT INTO item VALUES (:id)"), [{"id": 1}, {"id": 2}])
        assert agent.value("pooltrace.transaction.oldest_age") > 0
        connection.commit()
        with pytest.raises(exc.IntegrityError):
            connection.exec_driver_sql("INSERT INTO item VALUES (1)")

    assert [span.name for span in agent.spans()] == [
        *("pool.acquire", "db.connect", "pool.lease", "CREATE TABLE item", "BATCH INSERT item", "COMMIT"),
        *("INSERT item", "ROLLBACK", "pool.release"),
    ]
    _, batch, failed = (span.attributes for span in agent.spans("execute"))
    assert (batch["db.operation.batch.size"], batch["db.system.name"]) == (2, "sqlite")
    assert failed["error.type"] == "sqlite3.IntegrityError"
    assert (pool_names(agent), gauges(agent)) == ({"sqlite/shop.db"}, {"used": 0, "idle": 1})


@pytest.mark.parametrize("options", [{}, {"yield_per": 64}])
def test_sqlalchemy_rows_are_one_read(agent, engine, options):
    with engine.connect() as connection:
        assert len(list(connection.execution_options(**options).execute(text(ROWS)))) == 500

    assert agent.span("read").attributes["db.response.returned_rows"] == 500


def test_sqlalchemy_time_inside_a_fetch_is_database_time(agent, engine):

    with engine.connect() as connection:
        connection.connection.create_function("pause", 1, lambda i: time.sleep(0.1 * (i == 400)))
        result = connection.execute(text(ROWS.replace("SELECT i FROM", "SELECT pause(i) FROM")))
        with Stopwatch() as fetch:
            result.all()

    assert lasted(agent.seconds()["read"], 0.1, fetch.seconds)


def test_sqlalchemy_invalidate_and_detach(agent, engine):
    with engine.connect() as connection:
        connection.invalidate()
        connection.execute(text("SELECT 1"))
        connection.detach()
        connection.execute(text("SELECT 2"))
    with engine.connect() as connection:
        connection.execute(text("SELECT 3"))

    assert [len(agent.spans(phase)) for phase in ("connect", "lease", "execute")] == [3, 3, 3]
    assert agent.nonzero(DESTROYED, "reason") == {"invalidated": 1}
    assert (gauges(agent), agent.nonzero("pooltrace.leaks", "kind")) == ({"used": 0, "idle": 1}, {})


def test_a_hooked_driver_in_the_same_process_is_not_doubled(agent, make_engine, postgres):
    for url in ("sqlite://", url_of(postgres, "psycopg")):
        with agent.request("request"), make_engine(url).begin() as connection:
            connection.execute(text("SELECT 1")).all()

    first = ["acquire", "connect", *BORROW[1:]]
    assert agent.phases() == [phase for phase in first if phase != "commit"] + first


def test_django(agent, tmp_path):
    settings = {"ENGINE": "django.db.backends.sqlite3", "NAME": tmp_path / "site.db"}
    with django_alias("lite", settings) as database, agent.request("request"), database.cursor() as cursor:
        cursor.execute("CREATE TABLE item (id int PRIMARY KEY)")
        with transaction.atomic("lite"):
            cursor.executemany("INSERT INTO item VALUES (%s)", [[1], [2], [3]])
        with pytest.raises(IntegrityError), transaction.atomic("lite"):
            cursor.execute("INSERT INTO item VALUES (%s)", [1])
        cursor.execute("SELECT id FROM item")
        assert (cursor.fetchone(), cursor.fetchmany(size=1), cursor.fetchall()) == ((1,), [(2,)], [(3,)])

    assert [span.name for span in agent.spans()] == [
        *("db.connect", "CREATE TABLE item", "BEGIN", "BATCH INSERT item", "COMMIT"),
        *("BEGIN", "INSERT item", "ROLLBACK", "SELECT item", "db.read"),
    ]
    assert statements(agent)[2] == "INSERT INTO item VALUES (%s)"
    assert agent.spans("execute")[4].attributes["error.type"] == "sqlite3.IntegrityError"
    assert agent.span("read").attributes["db.response.returned_rows"] == 3
    assert {span.attributes[POOL] for span in agent.spans()} == {"sqlite/site.db"}
