"""There are at most 150 pool names at a time, and closed pools make room."""

import contextlib
import json

import psycopg_pool
import pytest
import sqlalchemy

from tests.support.agent import POOL, runtime
from tests.support.programs import run_program

TIMEOUTS = "db.client.connection.timeouts"


def use_closed_pool(name):
    """It needs no server, and leaves one failed acquire."""
    pool = psycopg_pool.NullConnectionPool("host=127.0.0.1", name=name, open=False)
    with contextlib.suppress(psycopg_pool.PoolClosed):
        pool.getconn()
    pool.close()


@pytest.mark.parametrize("exported_every", [1000, 50])
def test_a_pool_has_its_own_name_after_many_have_come_and_gone(agent, postgres, exported_every):
    for tenant in range(1, 401):
        use_closed_pool(f"tenant {tenant}")
        if tenant % exported_every == 0:
            agent.flush()
            runtime().maintain()
    with psycopg_pool.ConnectionPool(postgres.dsn, min_size=1, name="main") as pool, pool.connection():
        with pytest.raises(psycopg_pool.PoolTimeout):
            pool.getconn(timeout=0.01)
        assert {each.attributes[POOL]: each.value for each in agent.points(TIMEOUTS) if each.value} == {
            "main": 1
        }
        assert agent.value("pooltrace.time", name="main", activity="idle_held") > 0

    assert agent.value("pooltrace.acquire.failures", reason="closed") == 400
    assert agent.value("db.client.connection.wait_time") == 402
    for request in agent.receiver.requests:
        assert len({point.attributes.get(POOL) for point in request.points} - {None, "other"}) <= 150


def test_open_pools_past_the_limit_share_a_name(agent):
    pools = [
        psycopg_pool.NullConnectionPool("host=127.0.0.1", name=f"pool {n}", max_size=2, open=False)
        for n in range(160)
    ]
    sizes = {point.attributes[POOL]: point.value for point in agent.points("db.client.connection.max")}
    assert sizes == {**{pool.name: 2 for pool in pools[:150]}, "other": 20}


def test_the_report_keeps_every_borrow_and_the_troubled_pool(postgres, tmp_path):
    program = """
    import contextlib, os, psycopg_pool
    for name in ["troubled", *map(str, range(170))]:
        with psycopg_pool.NullConnectionPool(os.environ["DSN"], max_size=1, name=name, num_workers=1) as pool:
            with pool.connection(), contextlib.suppress(psycopg_pool.PoolTimeout):
                name == "troubled" and pool.getconn(timeout=0.01)
    """
    launcher = ["pooltrace", "run", "--json", "report.json", "--"]
    run_program(program, tmp_path, launcher=launcher, DSN=postgres.dsn)
    pools = {pool["name"]: pool for pool in json.loads((tmp_path / "report.json").read_text())["pools"]}
    assert (pools["troubled"]["timeouts"], pools["169"]["acquires"], len(pools)) == (1, 1, 151)
    assert sum(pool["acquires"] for pool in pools.values()) == 172


def test_disposed_engines_free_their_names_although_they_are_kept(agent, postgres):
    url = postgres.dsn.replace("://", "+psycopg://")
    kept = []
    for tenant in range(200):
        kept.append(sqlalchemy.create_engine(url, pool_logging_name=f"tenant {tenant}"))
        kept[-1].dispose()
    for engine in (sqlalchemy.create_engine(url, pool_logging_name="main"), kept[0]):
        engine.connect().close()
        engine.dispose()
    used = {each.attributes[POOL] for each in agent.points("db.client.connection.use_time")}
    assert used == {"main", "tenant 0"}
