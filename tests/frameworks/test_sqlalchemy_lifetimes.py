"""Any order of events, and other processes."""

import gc
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import create_engine, exc, text

from pooltrace.telemetry import catalogue
from tests.frameworks.setups import label_of, url_of
from tests.support.agent import POOL, runtime
from tests.support.programs import run_program

STEPS = ("borrow", "borrow", "query", "close", "invalidate", "soft", "detach", "drop", "dispose")


def take(step, engine, held):
    if step == "borrow":
        with suppress(exc.TimeoutError):
            held.append(engine.connect())
    elif step == "dispose":
        engine.dispose()
    elif held and step == "query":
        held[0].execute(text("SELECT 1"))
    elif held and step == "soft":
        held[0].connection.invalidate(soft=True)
    elif held and step == "drop":
        del held[0]
        gc.collect()
    elif held:
        getattr(held[0], step)()
        held.pop(0).close()


@pytest.mark.parametrize("driver", ["sqlite", "psycopg"])
def test_the_gauges_always_equal_what_is_held(agent, postgres, tmp_path, driver):
    url = f"sqlite:///{tmp_path}/shop.db" if driver == "sqlite" else url_of(postgres, driver)
    numbers = iter(range(1000))

    @settings(derandomize=True, max_examples=25, deadline=None, database=None)
    @given(st.lists(st.sampled_from(STEPS), min_size=6, max_size=14))
    def check(steps):
        name, held = f"pool {next(numbers)}", []
        engine = create_engine(url, pool_size=2, max_overflow=1, pool_timeout=0.001, logging_name=name)
        for step in steps:
            take(step, engine, held)
            idle = sum(record.dbapi_connection is not None for record in engine.pool._pool.queue)
            readings = runtime().reducer.read(catalogue.CONNECTION_COUNT)
            gauges = [value for attributes, value in readings if attributes[POOL] == name]
            assert gauges == [idle, len(held)]
        for connection in held:
            connection.close()
        engine.dispose()

    gc.freeze()  # Collections then look only at what the steps made.
    try:
        check()
    finally:
        gc.unfreeze()


def test_a_forked_worker_reports_under_the_same_name(tmp_path, receiver, postgres):
    program = """
        import multiprocessing, os
        from sqlalchemy import create_engine, text

        engine = create_engine(os.environ["URL"])
        second = create_engine(os.environ["URL"])

        def work():
            with second.begin() as connection:
                connection.execute(text("SELECT 1"))

        def worker():
            second.dispose(close=False)
            work()

        work()
        child = multiprocessing.get_context("fork").Process(target=worker)
        child.start()
        child.join()
    """
    url = url_of(postgres, "psycopg").render_as_string(False)
    run_program(program, tmp_path, receiver, POOLTRACE_ENABLED="true", URL=url)

    leases = [span for span in receiver.spans() if span.name == "pool.lease"]
    assert [span.attributes[POOL] for span in leases] == [f"{label_of(postgres)} (app.py:6)"] * 2
    assert len({span.resource["service.instance.id"] for span in leases}) == 2
