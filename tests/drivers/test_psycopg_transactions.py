import asyncio
import uuid

import psycopg
import pytest

from tests.support.agent import wait_until
from tests.support.psycopg_flavours import administer, kill_backend


def names(agent):
    return [span.name for span in agent.spans() if span.name != "db.connect"]


def test_nothing_is_shown_where_nothing_is_sent(agent, flavour):
    connection = flavour.connect()
    connection.commit()
    connection.rollback()
    assert names(agent) == []


def test_with_connection_rolls_back_on_an_exception(agent, flavour):
    def fail():
        with flavour.connect() as connection:
            connection.execute("SELECT 1")
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert agent.phases() == ["execute", "rollback"]


def test_blocks_and_savepoints(agent, flavour):
    connection = flavour.connect()
    with connection.transaction():
        with connection.transaction():
            pass
        with connection.transaction():
            raise psycopg.Rollback
    with connection.transaction(force_rollback=True):
        pass

    assert names(agent) == [
        *("BEGIN", "SAVEPOINT", "RELEASE SAVEPOINT", "SAVEPOINT", "ROLLBACK TO SAVEPOINT", "COMMIT"),
        *("BEGIN", "ROLLBACK"),
    ]
    assert [len(agent.spans(phase)) for phase in ("commit", "rollback")] == [1, 1]


@pytest.mark.parametrize(
    ("spelling", "phase"), [("commit work;", "commit"), ("END", "commit"), ("abort", "rollback")]
)
def test_an_ending_sent_as_text(agent, flavour, spelling, phase):
    connection = flavour.connect(autocommit=True)
    connection.execute("BEGIN")
    connection.execute(spelling)
    assert agent.span(phase).name == phase.upper()


@pytest.mark.parametrize("prepared", [True, False])
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_two_phase_commit(agent, flavour, prepared, ending):
    connection = flavour.connect()
    connection.tpc_begin(f"canary-{uuid.uuid4()}")
    if prepared:
        connection.tpc_prepare()
    getattr(connection, f"tpc_{ending}")()

    assert names(agent) == ["BEGIN", *["PREPARE TRANSACTION"] * prepared, ending.upper()]
    assert b"canary" not in agent.exported_bytes()


@pytest.mark.parametrize("in_block", [True, False])
def test_a_deferred_constraint_fails_the_commit(agent, flavour, in_block):
    connection = flavour.connect()
    statements = (
        "CREATE TEMP TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED); INSERT INTO t VALUES (1), (1)"
    )

    def commit():
        with connection.transaction() if in_block else connection:
            connection.execute(statements)

    with pytest.raises(psycopg.errors.UniqueViolation):
        commit()
    assert agent.span("commit").attributes["db.response.status_code"] == "23505"
    assert agent.span("commit").status_code == "ERROR"


def test_committing_an_aborted_transaction_is_a_rollback(agent, flavour):
    connection = flavour.connect()
    with pytest.raises(psycopg.Error):
        connection.execute("SELECT 1 / 0")
    connection.commit()
    assert agent.span("rollback").attributes["pooltrace.commit.rolled_back"] is True
    assert not agent.spans("commit")


def test_a_statement_timeout(agent, flavour):
    with pytest.raises(psycopg.errors.QueryCanceled):
        flavour.connect(options="-c statement_timeout=50").execute("SELECT pg_sleep(5)")
    assert agent.nonzero("pooltrace.errors", "kind") == {"db_statement_timeout": 1}


def test_a_killed_backend(agent, flavour, postgres):
    connection = flavour.connect()
    kill_backend(postgres, connection.info.backend_pid)
    with pytest.raises(psycopg.OperationalError):
        connection.execute("SELECT 1")
    assert agent.nonzero("pooltrace.errors", "kind") == {"network_error": 1}


def test_a_cancelled_task_marks_its_query(agent, postgres):
    running = "SELECT 1 FROM pg_stat_activity WHERE query = 'SELECT pg_sleep(30)' AND state = 'active'"

    async def cancel():
        async with await psycopg.AsyncConnection.connect(postgres.dsn) as connection:
            query = asyncio.create_task(connection.execute("SELECT pg_sleep(30)"))
            await asyncio.to_thread(wait_until, lambda: administer(postgres, running))
            query.cancel()
            with pytest.raises(asyncio.CancelledError):
                await query

    asyncio.run(cancel())
    span = agent.span("execute")
    assert (span.status_code, span.attributes["pooltrace.error.kind"]) == ("ERROR", "cancelled")
