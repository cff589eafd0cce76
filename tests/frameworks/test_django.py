import gc
import threading
from contextlib import contextmanager
from dataclasses import replace

import pytest
from django.core import signals
from django.db import OperationalError, connections, transaction
from django.db.backends.postgresql.base import DatabaseWrapper
from psycopg_pool import ConnectionPool

from pooltrace import settings
from tests.frameworks.setups import (
    BORROW,
    django_alias,
    django_settings,
    gauges,
    kill_backend,
    label_of,
    pool_names,
    statements,
)
from tests.support.agent import POOL, running_agent, runtime

BACKENDS = ["postgresql", pytest.param("mysql", marks=pytest.mark.mysqlclient)]


@pytest.fixture
def server(request, backend):
    return request.getfixturevalue("mysql" if backend == "mysql" else "postgres")


def pooled(postgres, alias="shop", **options):
    return django_alias(
        alias,
        django_settings(postgres, "postgresql")
        | {"OPTIONS": {"pool": {"min_size": 1, **options}}, "CONN_HEALTH_CHECKS": True},
    )


@contextmanager
def a_request(agent):
    with agent.request("request"):
        signals.request_started.send(None)
        try:
            yield
        finally:
            signals.request_finished.send(None)


def select_one(alias="shop"):
    with transaction.atomic(alias), connections[alias].cursor() as cursor:
        cursor.execute("SELECT 1")
        cursor.fetchall()


def without_checks(agent):
    return [phase for phase in agent.phases() if phase != "health_check"]


def test_the_pool_is_named_by_its_alias(agent, postgres):
    with pooled(postgres):
        for _ in range(2):
            with a_request(agent):
                select_one()
                assert gauges(agent) == {"used": 1, "idle": 0}
        assert gauges(agent) == {"used": 0, "idle": 1}

    assert without_checks(agent) == BORROW * 2
    assert pool_names(agent) == {"shop"}
    assert {span.attributes["code.function.name"].rpartition(".")[2] for span in agent.spans("lease")} == {
        "select_one"
    }
    assert len(agent.spans("connect")) == 1


def test_a_pool_older_than_the_agent_has_its_alias_too(receiver, postgres):
    with pooled(postgres) as database:
        select_one()
        database.close()
        with running_agent(receiver) as agent:
            with a_request(agent):
                select_one()
            assert without_checks(agent) == BORROW
            assert {span.attributes[POOL] for span in agent.spans()} == {"shop"}


def test_a_pool_that_lost_the_race_to_be_djangos_takes_no_name(agent, postgres):
    with pooled(postgres) as database:
        loser = database.pool
        del database._connection_pools["shop"]
        select_one()
        assert pool_names(agent) == {"shop"}
        assert loser is not database.pool


def test_a_server_side_cursor_is_one_statement_and_one_read(agent, postgres):
    with pooled(postgres) as database, a_request(agent), database.chunked_cursor() as cursor:
        cursor.execute("SELECT generate_series(1, %s)", [500])
        assert sum(map(len, iter(lambda: cursor.fetchmany(100), []))) == 500

    assert statements(agent) == ["SELECT generate_series(?, %s)"]
    assert agent.span("read").attributes["db.response.returned_rows"] == 500


def test_a_name_in_the_pools_options_is_kept(agent, postgres):
    with pooled(postgres, name="reports"):
        select_one()
    assert pool_names(agent) == {"reports"}


def test_a_thread_that_ends_without_closing_shows_as_the_leak(agent, postgres):
    with pooled(postgres) as database:
        database.pool.open()  # The pool keeps alive the thread's connection that made it.
        thread = threading.Thread(target=select_one)
        thread.start()
        thread.join()
        gc.collect()
        database.pool.timeout = 0.05
        with pytest.raises(OperationalError):
            select_one()

    assert agent.nonzero("pooltrace.acquire.failures", "reason") == {"leaked": 1}
    assert agent.nonzero("pooltrace.errors", "kind") == {"pool_acquire_timeout": 1}


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_connection_per_request(agent, server, backend):
    with django_alias("shop", django_settings(server, backend)):
        for _ in range(2):
            with a_request(agent):
                select_one()

    assert agent.phases() == ["connect", "execute", "read", "commit"] * 2
    assert pool_names(agent) == {span.attributes[POOL] for span in agent.spans()} == {label_of(server)}
    assert agent.points("db.client.connection.count") == []


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_kept_connection_is_no_leak_and_its_checks_are_no_statements(agent, server, backend, monkeypatch):
    monkeypatch.setattr(settings, "current", replace(settings.current, leak_threshold=0.0))
    kept = {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
    with django_alias("shop", django_settings(server, backend) | kept):
        for _ in range(2):
            with a_request(agent):
                select_one()
            runtime().maintain()

    assert without_checks(agent) == ["connect", *["execute", "read", "commit"] * 2]
    seconds = agent.seconds()
    assert (seconds["health_check"] > 0, seconds["idle_held"]) == (True, 0)
    assert agent.points("pooltrace.leaks") == []
    assert len({span.trace_id for span in agent.spans("execute")}) == 2


def test_a_kept_connection_that_died_fails_its_check_and_is_replaced(agent, postgres):
    kept = {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
    with django_alias("shop", django_settings(postgres, "postgresql") | kept) as database:
        select_one()
        kill_backend(postgres, database.connection.info.backend_pid)
        with a_request(agent):
            select_one()

    assert agent.phases()[-5:] == ["health_check", "connect", "execute", "read", "commit"]
    assert agent.span("health_check").status_code == "ERROR"
    assert (statements(agent), agent.nonzero("pooltrace.errors", "kind")) == (["SELECT ?"] * 2, {})


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_failed_connect_counts_once(agent, server, backend):
    with (
        django_alias("shop", django_settings(server, backend) | {"NAME": "absent"}),
        pytest.raises(OperationalError),
    ):
        select_one()

    assert agent.span("connect").status_code == "ERROR"
    assert agent.nonzero("pooltrace.errors", "kind") == {"connect_error": 1}


def test_a_backend_that_borrows_from_a_pool_of_its_own(agent, postgres):
    class Borrowing(DatabaseWrapper):
        def get_new_connection(self, _parameters):
            return inner.getconn()

    with (
        django_alias("shop", django_settings(postgres, "postgresql")) as stock,
        ConnectionPool(
            kwargs=stock.get_connection_params(), min_size=1, name="inner", close_returns=True
        ) as inner,
    ):
        connections["shop"] = Borrowing(stock.settings_dict, "shop")
        for _ in range(2):
            with a_request(agent):
                select_one()

    assert [len(agent.spans(phase)) for phase in ("connect", "acquire", "lease", "release")] == [1, 2, 2, 2]
    assert {span.attributes[POOL] for span in agent.spans()} == {"inner"}
    assert agent.nonzero("pooltrace.connects", "outcome") == {"ok": 1}
