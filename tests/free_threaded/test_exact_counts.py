"""Without the GIL, threads really count at the same time. `make test-free-threaded` names the interpreter."""

import os

import pytest

from tests.support.programs import run_program

THREADS, ROUNDS = 4, 5000
TOTAL = THREADS * ROUNDS
PROGRAM = f"""
    import os, sys, threading
    import psycopg, psycopg_pool

    def time_out():
        try:
            pool.getconn(timeout=0)
        except psycopg_pool.PoolTimeout:
            pass

    def query():
        with pool.connection() as connection:
            connection.execute("select 1 union all select 2").fetchall()
            try:
                connection.execute("select 1 / 0")
            except psycopg.DataError:
                pass

    def repeat(step):
        together.wait()
        for _ in range({ROUNDS}):
            step()

    together = threading.Barrier({THREADS})
    options = dict(min_size=3, max_size=3, kwargs=dict(autocommit=True))
    with psycopg_pool.ConnectionPool(os.environ["DSN"], **options) as pool:
        pool.wait()
        step = globals()[os.environ["STEP"]]
        held = [pool.getconn() for _ in range(3 if step is time_out else 0)]
        threads = [threading.Thread(target=repeat, args=[step]) for _ in range({THREADS})]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        for connection in held:
            pool.putconn(connection)
    # Importing a C extension that does not declare itself safe turns the GIL back on.
    assert not sys._is_gil_enabled()
"""
EXPECTED = {
    "time_out": {
        "db.client.connection.timeouts": TOTAL,
        "pooltrace.acquire.failures": TOTAL,
        "pooltrace.errors": TOTAL,
        "db.client.connection.wait_time": TOTAL + 3,
        "db.client.connection.use_time": 3,
    },
    "query": {
        "db.client.connection.timeouts": 0,
        "db.client.connection.wait_time": TOTAL,
        "db.client.connection.use_time": TOTAL,
        "db.client.operation.duration": 2 * TOTAL,
        "db.client.response.returned_rows": TOTAL,
        "pooltrace.errors": TOTAL,
    },
}
ALWAYS = {"pooltrace.connects": 3, "db.client.connection.pending_requests": 0, "pooltrace.agent.errors": 0}


@pytest.mark.parametrize("step", EXPECTED)
def test_counts_are_exact(step, postgres, receiver, tmp_path):
    python = os.environ["FREE_THREADED_PYTHON"]
    variables = {"DSN": postgres.dsn, "STEP": step, "POOLTRACE_ENABLED": "true", "PYTHON_GIL": None}
    run_program(PROGRAM, tmp_path, receiver, python=python, **variables)

    def total(metric):
        return sum(point.count if point.value is None else point.value for point in receiver.points(metric))

    expected = EXPECTED[step] | ALWAYS
    assert {metric: total(metric) for metric in expected} == expected
