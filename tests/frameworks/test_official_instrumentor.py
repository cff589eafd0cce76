"""Beside opentelemetry-instrumentation-sqlalchemy."""

import pytest
import sqlalchemy

from tests.frameworks.setups import url_of
from tests.support.programs import run_program

OFFICIAL = "opentelemetry.instrumentation.sqlalchemy"
REFUSES_THIS_VERSION = not sqlalchemy.__version__.startswith("2.0.")

PROGRAM = """
    import asyncio, os
    import sqlalchemy, sqlalchemy.ext.asyncio
    from opentelemetry.sdk._configuration import _OTelSDKConfigurator
    from pooltrace import PooltraceInstrumentor

    _OTelSDKConfigurator().configure()
    made = {}

    def ours():
        PooltraceInstrumentor().instrument()

    def engines():
        made["sync"] = [sqlalchemy.create_engine(os.environ[name]) for name in ("PSYCOPG2", "SQLITE")]
        made["async"] = sqlalchemy.ext.asyncio.create_async_engine(os.environ["ASYNCPG"])

    def official():
        from opentelemetry.instrumentation.sqlalchemy import SQLAlchemyInstrumentor

        known = [*made["sync"], made["async"].sync_engine] if made else None
        SQLAlchemyInstrumentor().instrument(engines=known, skip_dep_check=os.environ["FORCED"] == "True")

    def work(connection):
        connection.execute(sqlalchemy.text("CREATE TEMPORARY TABLE item (id int)"))
        connection.execute(sqlalchemy.text("INSERT INTO item VALUES (:id)"), [{"id": 1}, {"id": 2}])
        connection.execute(sqlalchemy.text("SELECT id FROM item")).all()

    async def work_async():
        async with made["async"].begin() as connection:
            await connection.run_sync(work)
        await made["async"].dispose()

    for step in os.environ["STEPS"].split():
        globals()[step]()
    for engine in made["sync"]:
        with engine.begin() as connection:
            work(connection)
    asyncio.run(work_async())
"""


def run(tmp_path, receiver, postgres, steps, forced):
    urls = {name.upper(): url_of(postgres, name).render_as_string(False) for name in ("psycopg2", "asyncpg")}
    finished = run_program(
        PROGRAM,
        tmp_path,
        receiver,
        STEPS=steps,
        FORCED=forced,
        SQLITE="sqlite://",
        OTEL_TRACES_EXPORTER="otlp_proto_http",
        OTEL_METRICS_EXPORTER="otlp_proto_http",
        **urls,
    )
    phases = [span.attributes["pooltrace.phase"] for span in receiver.spans() if span.scope == "pooltrace"]
    theirs = [span for span in receiver.spans() if span.scope == OFFICIAL and span.name != "connect"]
    measured = sum(
        point.count
        for point in receiver.points("db.client.operation.duration")
        if "item" in point.attributes["db.query.summary"]
    )
    assert measured == 9
    assert [phases.count(phase) for phase in ("acquire", "lease", "read", "commit", "release")] == [3] * 5
    return phases.count("execute"), len(theirs), finished.stderr.count("pooltrace leaves statement spans")


@pytest.mark.parametrize("steps", ["ours official engines", "official ours engines", "ours engines official"])
def test_only_our_execute_spans_are_left_out(tmp_path, receiver, postgres, steps):
    assert run(tmp_path, receiver, postgres, steps, forced=True) == (0, 9, 1)


def test_nothing_is_left_out_where_it_refuses_the_version(tmp_path, receiver, postgres):
    expected = (10, 0, 0) if REFUSES_THIS_VERSION else (0, 9, 1)  # The tenth is asyncpg's BEGIN.
    assert run(tmp_path, receiver, postgres, "ours official engines", forced=False) == expected
