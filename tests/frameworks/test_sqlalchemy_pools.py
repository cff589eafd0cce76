import gc
import sys
import threading
import weakref
from functools import partial
from unittest.mock import Mock, call

import psycopg
import pytest
from sqlalchemy import create_engine, event, exc, pool, text, util
from sqlalchemy.orm import Session

from tests.frameworks.setups import (
    BORROW,
    DESTROYED,
    gauges,
    kill_backend,
    label_of,
    pool_names,
    statements,
    url_of,
)
from tests.support.agent import POOL, running_agent
from tests.support.stopwatch import Stopwatch, lasted

ONE = text("SELECT 1")
FIRST_BORROW = ["acquire", "connect", *BORROW[1:]]


def backend_of(connection):
    return connection.connection.driver_connection.info.backend_pid


@pytest.mark.parametrize(
    "kind", [pool.QueuePool, pool.NullPool, pool.StaticPool, pool.SingletonThreadPool, pool.AssertionPool]
)
def test_every_pool_class_shows_each_phase_once(agent, make_engine, postgres, kind):
    engine = make_engine(poolclass=kind, pool_pre_ping=True)
    for _ in range(2):
        with agent.request("request"), engine.begin() as connection:
            connection.execute(ONE).all()
            assert gauges(agent) == {"used": 1, "idle": 0}

    again = FIRST_BORROW if kind is pool.NullPool else BORROW
    assert [phase for phase in agent.phases() if phase != "health_check"] == FIRST_BORROW + again
    assert agent.spans("connect")[0].parent_span_id == agent.spans("acquire")[0].span_id
    assert agent.value("db.client.operation.duration") == 4
    assert gauges(agent) == {"used": 0, "idle": int(kind is not pool.NullPool)}
    assert pool_names(agent) == {label_of(postgres)}


def test_the_lease_names_the_applications_line(agent, make_engine):
    engine = make_engine()
    with engine.connect():
        core = sys._getframe().f_lineno - 1
    with Session(engine) as session:
        session.scalar(ONE)
        orm = sys._getframe().f_lineno - 1

    places = [
        (each.attributes["code.file.path"], each.attributes["code.line.number"])
        for each in agent.spans("lease")
    ]
    assert places == [(__file__, core), (__file__, orm)]
    assert agent.phases()[-2:] == ["rollback", "release"]
    assert agent.nonzero("pooltrace.dirty_returns", "state") == {}


def test_overflow_and_timeout(agent, make_engine):
    engine = make_engine(pool_size=1, max_overflow=1, pool_timeout=0.05)
    limits = [agent.value(f"db.client.connection.{name}") for name in ("max", "idle.max", "timeouts")]
    assert limits == [2, 1, 0]
    with engine.connect(), engine.connect():
        assert gauges(agent) == {"used": 2, "idle": 0}
        with pytest.raises(exc.TimeoutError):
            engine.connect()

    failed = agent.spans("acquire")[-1]
    assert (failed.attributes["pooltrace.acquire.failure"], len(failed.events)) == ("exhausted", 2)
    assert agent.value("db.client.connection.timeouts") == 1
    assert gauges(agent) == {"used": 0, "idle": 1}
    assert agent.nonzero(DESTROYED, "reason") == {"overflow": 1}


@pytest.mark.parametrize("options", [{"max_overflow": -1}, {"pool_size": 0}, {"poolclass": pool.NullPool}])
def test_an_unbounded_pool_has_no_maximum_and_no_timeout(agent, make_engine, options):
    make_engine(**options)
    assert gauges(agent) == {"used": 0, "idle": 0}
    assert agent.points("db.client.connection.max") == agent.points("pooltrace.acquire.timeout") == []


def test_a_failed_pre_ping_shows_under_the_acquire(agent, make_engine, postgres):
    engine = make_engine(pool_pre_ping=True)
    with engine.connect() as connection:
        backend = backend_of(connection)
    kill_backend(postgres, backend)
    with agent.request("request"), engine.connect():
        pass

    acquire = agent.spans("acquire")[-1]
    children = [span for span in agent.spans() if span.parent_span_id == acquire.span_id]
    assert [(span.name, span.status_code) for span in children] == [
        ("pool.health_check", "ERROR"),
        ("db.connect", "UNSET"),
    ]
    assert agent.value("pooltrace.validation.failures") == 1
    assert agent.nonzero(DESTROYED, "reason") == {"unhealthy": 1}
    assert (statements(agent), agent.nonzero("pooltrace.errors", "kind")) == ([], {})


def test_recycling_and_invalidating(agent, make_engine):
    engine = make_engine(pool_recycle=3600)
    with engine.connect() as connection:
        connection.connection._connection_record.starttime -= 7200
    with engine.connect() as connection:
        connection.connection.invalidate(soft=True)
    with engine.connect() as connection:
        connection.execute(ONE)
        connection.invalidate()
        assert gauges(agent) == {"used": 0, "idle": 0}

    assert agent.nonzero(DESTROYED, "reason") == {"expired": 1, "invalidated": 2}
    assert agent.nonzero("pooltrace.dirty_returns", "state") == {}
    assert [len(agent.spans(phase)) for phase in ("connect", "lease", "release")] == [3, 3, 3]


def test_failed_reconnects_leave_the_gauges_at_zero(agent, make_engine, postgres):
    engine = make_engine()
    with engine.connect() as connection:
        connection.invalidate()
    event.listen(engine, "do_connect", lambda _dialect, _record, _args, given: given.update(dbname="absent"))
    for _ in range(3):
        with pytest.raises(exc.OperationalError):
            engine.connect()

    assert gauges(agent) == {"used": 0, "idle": 0}
    assert agent.nonzero("pooltrace.acquire.failures", "reason") == {"cannot_connect": 3}
    assert agent.nonzero("pooltrace.connects", "outcome") == {"ok": 1, "failed": 3}
    assert agent.value("db.client.connection.timeouts") == 0


def test_a_detached_connection_leaves_the_pool_and_is_still_traced(agent, make_engine, postgres):
    engine = make_engine(logging_name="main")
    for _ in range(3):
        with engine.connect() as connection:
            connection.execute(ONE)
            connection.detach()
            assert gauges(agent) == {"used": 0, "idle": 0}
            connection.commit()

    assert {span.attributes[POOL] for span in agent.spans("execute")} == {"main"}
    assert [span.attributes[POOL] for span in agent.spans("commit")] == [label_of(postgres)] * 3
    assert len(agent.spans("lease")) == 3
    assert agent.nonzero("pooltrace.dirty_returns", "state") == {}


@pytest.mark.parametrize("close", [True, False])
def test_a_pool_keeps_its_name_through_dispose(agent, make_engine, postgres, close):
    engine = make_engine()
    with engine.connect():
        with engine.connect() as second:
            idle = second.connection.driver_connection
        engine.dispose(close=close)
        assert gauges(agent) == {"used": 1, "idle": 0}
    gc.collect()
    with engine.connect():
        assert gauges(agent) == {"used": 1, "idle": 0}
    idle.close()

    assert pool_names(agent) == {label_of(postgres)}
    assert (gauges(agent), agent.value("db.client.connection.max")) == ({"used": 0, "idle": 1}, 15)
    assert agent.nonzero(DESTROYED, "reason") == ({"pool_closed": 1} if close else {})


def test_a_dropped_engine_is_collected_and_its_gauges_end(agent, postgres):
    engine = create_engine(url_of(postgres, "psycopg"))
    with engine.connect() as connection:
        connection.execute(ONE).first()
    engine.dispose()
    references = [weakref.ref(each) for each in (engine, engine.pool, engine.dialect)]
    del engine, connection
    gc.collect()

    assert [reference() for reference in references] == [None] * 3
    assert agent.value("db.client.connection.max") == 0


def test_names(agent, make_engine, postgres):
    for options in ({}, {}, {}, {"logging_name": "orders"}, {"pool_logging_name": "reports"}):
        make_engine(**options).execution_options(isolation_level="AUTOCOMMIT").connect().close()

    label = label_of(postgres)
    unnamed = sorted(pool_names(agent) - {"orders", "reports"})
    assert unnamed == [label, unnamed[1], f"{unnamed[1]} #2"]
    assert unnamed[1].startswith(f"{label} (conftest.py:")


@pytest.mark.parametrize("kind", [pool.StaticPool, pool.SingletonThreadPool])
def test_a_shared_connection_is_one_lease_until_its_last_borrower_is_done(agent, make_engine, kind):
    engine = make_engine(poolclass=kind)
    with agent.request("request"):
        first, second = engine.connect(), engine.connect()
        assert gauges(agent) == {"used": 1, "idle": 0}
        first.close()
        second.execute(ONE)
        assert gauges(agent) == {"used": 1, "idle": 0}
        second.close()

    assert gauges(agent) == {"used": 0, "idle": 1}
    assert [len(agent.spans(phase)) for phase in ("acquire", "lease", "execute", "release")] == [2, 1, 1, 1]


def test_a_collected_borrow_is_a_leak_that_heals(agent, make_engine):
    engine = make_engine(pool_size=1, max_overflow=0, pool_timeout=0.05)
    engine.connect().execute(ONE)
    gc.collect()
    assert gauges(agent) == {"used": 0, "idle": 1}
    assert agent.nonzero("pooltrace.leaks", "kind") == {"collected": 1}
    assert agent.span("lease").attributes["pooltrace.lease.leak"] == "collected"

    with engine.connect(), pytest.raises(exc.TimeoutError):
        engine.connect()
    assert agent.nonzero("pooltrace.acquire.failures", "reason") == {"exhausted": 1}


def test_set_up_and_reset_belong_to_connect_and_release(agent, make_engine):
    engine = make_engine()
    for name in ("connect", "reset"):
        event.listen(engine, name, lambda connection, *_: connection.execute("SELECT pg_sleep(0.1)") and None)
    with Stopwatch() as opening:
        connection = engine.connect()
    with Stopwatch() as closing:
        connection.close()

    assert statements(agent) == []
    assert lasted(agent.span("connect").duration, 0.1, opening.seconds)
    assert lasted(agent.span("release").duration, 0.1, closing.seconds)
    assert agent.seconds()["execute"] == 0


def test_a_stream_is_one_read(agent, make_engine):
    with make_engine().connect() as connection:
        rows = connection.execution_options(yield_per=50).execute(text("SELECT generate_series(1, 500)"))
        assert len(list(rows)) == 500

    assert agent.span("read").attributes["db.response.returned_rows"] == 500


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "pymysql"])
def test_an_engine_older_than_the_agent(receiver, make_engine, request, driver):
    server = request.getfixturevalue("mysql" if driver == "pymysql" else "postgres")
    engine = make_engine(url_of(server, driver), pool_pre_ping=True)
    early = engine.connect()
    engine.connect().close()
    with running_agent(receiver) as agent:
        with agent.request("request"), engine.begin() as connection:
            connection.execute(ONE).all()
        early.close()

        assert [phase for phase in agent.phases() if phase != "health_check"] == BORROW
        assert {span.attributes[POOL] for span in agent.spans()} == {label_of(server)}
        assert gauges(agent) == {"used": 0, "idle": 2}


def test_threads_that_meet_a_pool_together_make_one(receiver, make_engine, postgres):
    engine = make_engine(pool_size=8)
    together = threading.Barrier(8)
    threads = [threading.Thread(target=lambda: (together.wait(), engine.connect().close())) for _ in range(8)]
    with running_agent(receiver) as agent:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert (pool_names(agent), len(agent.spans("release"))) == ({label_of(postgres)}, 8)


def test_a_borrow_that_outlasts_the_agent(receiver, make_engine):
    engine = make_engine()
    with running_agent(receiver):
        returned, dropped = engine.connect(), engine.connect()
    with running_agent(receiver) as agent:
        returned.close()
        del dropped
        gc.collect()
        engine.connect().close()
        assert gauges(agent) == {"used": 0, "idle": 2}
        assert agent.nonzero("pooltrace.leaks", "kind") == {}


def test_warnings_point_at_the_applications_line(agent, make_engine):
    engine = make_engine()
    with engine.connect() as connection:
        # SQLAlchemy's own way to warn, from beneath the hook on the return.
        connection.connection._connection_record.finalize_callback.append(partial(util.warn, "back"))
        with pytest.warns(exc.SAWarning, match="back") as caught:
            connection.close()

    assert caught[0].filename == __file__


def test_a_mock_driver_gets_exactly_sqlalchemys_calls(agent):
    dbapi = Mock()
    plain = pool.QueuePool(lambda: dbapi.connect("db"), pool_size=1)
    connection = plain.connect()
    connection.close()
    plain.dispose()

    assert dbapi.mock_calls == [call.connect("db"), call.connect().rollback(), call.connect().close()]
    assert sorted(agent.phases()) == ["acquire", "connect", "lease", "release"]


def test_the_applications_connect_callback_runs_once_a_connection(agent, make_engine, postgres):
    connect = Mock(side_effect=lambda: psycopg.connect(postgres.dsn))
    engine = make_engine("postgresql+psycopg://", creator=lambda: connect())
    for _ in range(3):
        with engine.begin() as connection:
            connection.execute(ONE)

    assert (gauges(agent), connect.call_count) == ({"used": 0, "idle": 1}, 1)
    assert agent.span("connect").attributes["server.port"] == postgres.port
