"""Real processes, switched on in each documented way."""

import pytest

from pooltrace.telemetry.catalogue import METRICS
from tests.support.programs import run_program
from tests.support.staged_program import STAGED, assert_staged_telemetry

QUERY = """
import os, psycopg
with psycopg.connect(os.environ["DSN"]) as connection:
    connection.execute("SELECT 1")
"""
INSTRUMENT = "from pooltrace import PooltraceInstrumentor; PooltraceInstrumentor().instrument()\n"
LAUNCHED = {
    "launcher": ["opentelemetry-instrument"],
    "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
    "OTEL_LOGS_EXPORTER": "none",
    "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "psycopg",
}
ONE_QUERY = ["db.connect", "SELECT", "COMMIT"]


@pytest.fixture
def run(postgres, receiver, tmp_path):
    return lambda source, **options: run_program(source, tmp_path, receiver, DSN=postgres.dsn, **options)


def ours(receiver):
    return [span.name for span in receiver.spans() if span.scope == "pooltrace"]


@pytest.mark.parametrize("way", ["auto", "api"])
@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_an_unmodified_program_delivers_everything(run, receiver, protocol, way):
    endpoint = receiver.grpc_endpoint if protocol == "grpc" else receiver.http_endpoint
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    finished = run(STAGED, POOLTRACE_ENABLED="true", POOLTRACE_EXPORT=way, **settings)

    assert finished.stderr == ""
    assert_staged_telemetry(receiver, finished)
    assert {request.protocol for request in receiver.requests} == {protocol}
    units = {metric.name: metric.unit for metric in METRICS}
    assert all(receiver.points(name)[0].unit == units[name] != "" for name in receiver.metric_names())


@pytest.mark.parametrize("typed", ["1", "True", " YES ", "on", '"true"'])
def test_the_switch_as_people_type_it(run, receiver, typed):
    run(QUERY, POOLTRACE_ENABLED=typed)
    assert ours(receiver) == ONE_QUERY


@pytest.mark.parametrize(
    ("typed", "loaded"),
    [(None, []), ("False", []), ("off", ["pooltrace_startup"]), ("maybe", ["pooltrace_startup"])],
)
def test_switched_off_it_loads_at_most_one_module(run, receiver, typed, loaded):
    finished = run(
        QUERY + "import sys; print([m for m in sys.modules if 'pooltrace' in m or 'opentel' in m])",
        POOLTRACE_ENABLED=typed,
    )
    assert (finished.stdout.strip(), receiver.requests) == (str(loaded), [])
    assert finished.stderr.count("POOLTRACE_ENABLED='maybe'") == (typed == "maybe")


def test_switched_on_it_waits_for_a_database_library_and_then_for_its_use(run):
    program = """
    import sys, threading
    assert not {"ssl", "socket", "asyncio", "pooltrace", "opentelemetry"} & set(sys.modules)
    import psycopg
    assert "pooltrace" in sys.modules
    assert threading.active_count() == 1
    assert type(psycopg.__loader__).__name__ == "SourceFileLoader"
    assert psycopg.__spec__.loader is psycopg.__loader__
    """
    assert run(program, POOLTRACE_ENABLED="true").stderr == ""


@pytest.mark.parametrize(
    ("source", "options", "expected"),
    [
        (QUERY, LAUNCHED, ONE_QUERY),
        (QUERY, LAUNCHED | {"POOLTRACE_ENABLED": "false"}, []),
        (
            QUERY,
            LAUNCHED
            | {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "psycopg, pooltrace", "POOLTRACE_ENABLED": "1"},
            [],
        ),
        (INSTRUMENT + QUERY, {}, ONE_QUERY),
        ("import psycopg\n" + INSTRUMENT + QUERY, LAUNCHED | {"POOLTRACE_ENABLED": "true"}, ONE_QUERY),
        (INSTRUMENT.replace("instrument()", "uninstrument()") + QUERY, {"POOLTRACE_ENABLED": "true"}, []),
        (QUERY, {"POOLTRACE_ENABLED": "true", "OTEL_SDK_DISABLED": "TRUE"}, []),
        (
            f"import subprocess, sys; subprocess.run([sys.executable, '-c', {QUERY!r}])",
            {"POOLTRACE_ENABLED": "1"},
            ONE_QUERY,
        ),
    ],
    ids=["launcher", "launcher, off", "disabled", "in code", "three at once", "undone", "no SDK", "child"],
)
def test_the_ways_of_switching(run, receiver, source, options, expected):
    run(source, **options)
    assert ours(receiver) == expected


def test_pools_and_names_that_are_older_than_the_agent(run, receiver):
    run(f"""
        import os, psycopg, psycopg_pool
        from psycopg import connect
        with psycopg_pool.ConnectionPool(os.environ["DSN"], min_size=1, name="old") as pool:
            early = pool.getconn()
            {INSTRUMENT}
            pool.putconn(early)
            with pool.connection() as connection:
                connection.execute("SELECT 1")
            connect(os.environ["DSN"]).execute("VALUES (1)").connection.close()
        """)
    assert set(ours(receiver)) >= {"pool.acquire", "SELECT", "COMMIT", "pool.lease", "pool.release", "VALUES"}
    assert receiver.total("db.client.operation.duration", {"db.client.connection.pool.name": "old"}) == 2


def test_uninstrument_restores_every_class(run, receiver):
    run("""
        import os, psycopg, psycopg_pool
        from pooltrace import PooltraceInstrumentor
        owners = [psycopg, psycopg_pool.base.BasePool]
        public = [*vars(psycopg).values(), *vars(psycopg_pool).values()]
        owners += [each for each in public if isinstance(each, type)]
        snapshot = lambda: [dict(vars(owner)) for owner in owners]
        def query(sql):
            with psycopg_pool.ConnectionPool(os.environ["DSN"], min_size=1, check=id, name="main") as pool:
                with pool.connection() as connection:
                    connection.execute(sql)
        before = snapshot()
        for sql in ("SELECT 1", "VALUES (1)"):
            PooltraceInstrumentor().instrument()
            assert snapshot() != before
            query(sql)
            PooltraceInstrumentor().uninstrument()
            assert snapshot() == before
            query("SHOW port")
        """)
    assert [name for name in ours(receiver) if name in ("SELECT", "VALUES", "SHOW")] == ["SELECT", "VALUES"]


def test_a_provider_set_later_is_used_and_none_is_ever_set_by_us(run, receiver):
    run(
        """
        import os, psycopg
        from opentelemetry import metrics, trace
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import SimpleSpanProcessor
        from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

        connection = psycopg.connect(os.environ["DSN"])
        assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
        assert not isinstance(metrics.get_meter_provider(), MeterProvider)
        provider, spans, reader = TracerProvider(), InMemorySpanExporter(), InMemoryMetricReader()
        provider.add_span_processor(SimpleSpanProcessor(spans))
        trace.set_tracer_provider(provider)
        metrics.set_meter_provider(MeterProvider([reader]))
        connection.execute("SELECT 1")
        assert spans.get_finished_spans()[-1].name == "SELECT"
        assert "db.client.operation.duration" in reader.get_metrics_data().to_json()
        """,
        POOLTRACE_ENABLED="true",
    )
    assert "SELECT" not in ours(receiver)
    # The baseline of first use may have left before the provider was set. Nothing of the statement has.
    assert "db.client.operation.duration" not in receiver.metric_names()
    assert not any(
        point.value for point in receiver.points("pooltrace.time") if "execute" in point.attributes.values()
    )


def test_the_applications_random_sequence_and_handlers_are_left_alone(run, receiver):
    program = f"""
    import logging, random, signal
    handlers = lambda: [*map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)), *logging.root.handlers]
    random.seed(1); state, before = random.getstate(), handlers()
    exec({QUERY!r})
    from pooltrace.runtime.agent import agent
    agent.runtime.finish(providers_too=False)
    assert handlers() == before
    print(random.getstate() == state)
    """
    assert run(program, POOLTRACE_ENABLED="true").stdout == "True\n"
    assert ours(receiver) == ONE_QUERY


def test_beside_the_official_instrumentor(run, receiver):
    finished = run(QUERY + QUERY, **LAUNCHED | {"OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": None})
    assert ours(receiver) == ["db.connect", "COMMIT"] * 2
    assert [span.name for span in receiver.spans() if span.scope != "pooltrace"] == ["SELECT"] * 2
    assert receiver.total("db.client.operation.duration", {"db.query.summary": "SELECT"}) == 2
    assert finished.stderr.count("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS=psycopg") == 1
