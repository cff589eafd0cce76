"""SQLAlchemy in front of psycopg_pool: only the inner pool shows."""

import asyncio
import gc
import sys
from contextlib import suppress

import psycopg_pool
import pytest
from sqlalchemy import exc, text
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.pool import NullPool, QueuePool

from tests.frameworks.setups import BORROW, gauges, kill_backend, label_of, pool_names, statements, url_of

ONE = text("SELECT 1")


@pytest.fixture
def inner_pool(postgres):
    """Made by the first call."""
    made = []

    def get():
        if not made:
            made.append(psycopg_pool.ConnectionPool(postgres.dsn, min_size=1, close_returns=True, open=True))
            made[0].wait()
            made[0].timeout = 0.05
        return made[0]

    yield get
    made[0].close()


@pytest.mark.parametrize("made_on_first_use", [False, True])
def test_each_phase_once_under_the_inner_pools_name(
    agent, make_engine, postgres, inner_pool, made_on_first_use
):
    engine = make_engine(poolclass=NullPool, creator=lambda: inner_pool().getconn())
    if not made_on_first_use:
        inner_pool()
    for _ in range(2):
        with agent.request("request"), engine.begin() as connection:
            connection.execute(ONE).all()
            assert gauges(agent) == {"used": 1, "idle": 0}
        engine.dispose()

    assert agent.phases() == BORROW * 2
    assert pool_names(agent) == {label_of(postgres)}
    assert (gauges(agent), agent.value("db.client.connection.max")) == ({"used": 0, "idle": 1}, 1)
    assert agent.nonzero("pooltrace.connects", "outcome") == {"ok": 1}
    assert agent.nonzero("pooltrace.connections.destroyed", "reason") == {}


def test_a_first_acquire_that_times_out_counts_once(agent, make_engine, postgres, inner_pool):
    engine = make_engine(poolclass=NullPool, creator=inner_pool().getconn, logging_name="front")
    with inner_pool().connection():
        for _ in range(2):
            with pytest.raises(exc.OperationalError):
                engine.connect()

    assert agent.nonzero("pooltrace.errors", "kind") == {"pool_acquire_timeout": 2}
    assert pool_names(agent) == {label_of(postgres)}
    assert len(agent.spans("acquire")) == 3


def test_a_queue_in_front_pings_without_a_statement(agent, make_engine, inner_pool):
    engine = make_engine(poolclass=QueuePool, creator=inner_pool().getconn, pool_pre_ping=True)
    for _ in range(2):
        with engine.begin() as connection:
            connection.execute(ONE)

    assert statements(agent) == ["SELECT ?"] * 2
    assert agent.seconds()["health_check"] > 0


def test_a_dead_connection_that_never_goes_back_is_the_inner_pools_leak(
    agent, make_engine, postgres, inner_pool
):
    engine = make_engine(poolclass=NullPool, creator=inner_pool().getconn)
    with engine.connect() as connection:
        kill_backend(postgres, connection.connection.driver_connection.info.backend_pid)
        with suppress(exc.OperationalError):
            connection.execute(ONE)
    gc.collect()
    with pytest.raises(exc.OperationalError):
        engine.connect()

    assert agent.nonzero("pooltrace.acquire.failures", "reason") == {"leaked": 1}


def test_async(agent, postgres):
    async def scenario():
        async with psycopg_pool.AsyncConnectionPool(postgres.dsn, min_size=1, close_returns=True) as inner:
            engine = create_async_engine(
                url_of(postgres, "psycopg"), poolclass=NullPool, async_creator=inner.getconn
            )
            with agent.request("request"):
                async with engine.begin() as connection:
                    await connection.execute(ONE)
                    return sys._getframe().f_lineno - 2

    line = asyncio.run(scenario())
    assert agent.phases() == BORROW
    assert agent.span("lease").attributes["code.line.number"] == line
    assert pool_names(agent) == {label_of(postgres)}
