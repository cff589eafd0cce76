"""Legitimate things that real programs do around their database work."""

import contextlib
import sys

import psycopg_pool
import pytest

from tests.support.programs import run_program

CONNECT = 'import os, psycopg\nconnect = lambda: psycopg.connect(os.environ["DSN"], autocommit=True)\n'


@pytest.fixture
def run(postgres, receiver, tmp_path):
    def run(source, **variables):
        program = CONNECT + f"exec(__import__('textwrap').dedent({source!r}))"
        return run_program(program, tmp_path, receiver, DSN=postgres.dsn, POOLTRACE_ENABLED="1", **variables)

    return run


def statements(receiver):
    return sum(span.name == "SELECT" for span in receiver.spans())


@pytest.mark.parametrize("handler", ["def expire(number, frame)", "def expire(*arguments)"])
def test_a_time_limit_that_strikes_inside_the_agent_reaches_the_application(run, handler):
    finished = run(f"""
        import signal
        from pooltrace.model import sessions
        class Expired(Exception): pass
        {handler}: raise Expired
        signal.signal(signal.SIGALRM, expire)
        connection, clock = connect(), sessions.now
        sessions.now = lambda: signal.raise_signal(signal.SIGALRM)
        try:
            connection.execute("SELECT 1")
        except Expired:
            print("expired")
        sessions.now = clock
        """)
    assert (finished.stdout, finished.stderr) == ("expired\n", "")


def test_an_interrupt_during_the_first_use_does_not_end_telemetry(run, receiver):
    run("""
        from unittest import mock
        try:
            with mock.patch("pooltrace.telemetry.own_export.meter_provider", side_effect=KeyboardInterrupt):
                connect()
        except KeyboardInterrupt:
            connect().execute("SELECT 1")
        """)
    assert statements(receiver) == receiver.total("db.client.operation.duration") == 1


def test_the_first_connection_imports_next_to_nothing(postgres, receiver, tmp_path):
    program = f"import sys; sys.modules['gevent'] = None\n{CONNECT}"
    program += "before = len(sys.modules); connect(); print(len(sys.modules) - before)"
    assert int(run_program(program, tmp_path, receiver, DSN=postgres.dsn, POOLTRACE_ENABLED="1").stdout) < 5


def test_gevent_can_still_patch_before_the_http_libraries_load(run):
    assert run("import sys; print({'urllib3', 'requests'} & set(sys.modules))").stdout == "set()\n"


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_a_blocked_signal_waits_for_the_application(run, receiver, protocol):
    endpoint = receiver.grpc_endpoint if protocol == "grpc" else receiver.http_endpoint
    program = """
        import signal
        connect().execute("SELECT 1")
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        os.kill(os.getpid(), signal.SIGTERM)
        print(signal.sigwait({signal.SIGTERM}).name)
        """
    finished = run(program, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_EXPORTER_OTLP_PROTOCOL=protocol)
    assert finished.stdout == "SIGTERM\n"


def test_mocks_of_time_and_threads_are_not_called_by_us(run, receiver):
    finished = run("""
        from unittest import mock
        from pooltrace import agent
        with mock.patch("threading.Thread") as thread, mock.patch("time.perf_counter") as counter:
            connection = connect()
        with mock.patch("time.monotonic"), mock.patch("time.time", side_effect=[]):
            connection.execute("SELECT pg_sleep(0.05)")
            agent._upkeep.run_soon().wait()
        print(thread.call_count, counter.call_count)
        """)
    assert (finished.stdout, finished.stderr) == ("0 0\n", "")
    assert receiver.spans()[-1].duration >= 0.05


@pytest.mark.parametrize(
    "later",
    [
        "atexit.register(work)",
        "threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()",
    ],
)
def test_a_first_use_after_the_main_thread_has_ended(run, receiver, later):
    run(f"""
        import atexit, threading
        work = lambda: connect().execute("SELECT 1")
        {later}
        """)
    assert statements(receiver) == receiver.total("db.client.operation.duration") == 1


def test_a_malformed_header_is_not_logged(run):
    finished = run("connect()", OTEL_EXPORTER_OTLP_HEADERS="Authorization: Bearer canary")
    assert finished.stderr.count("OTEL_EXPORTER_OTLP_HEADERS") == 1
    assert "canary" not in finished.stderr


def test_our_metrics_go_under_the_service_that_the_applications_traces_name(run, receiver):
    run("""
        from opentelemetry import trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        trace.set_tracer_provider(TracerProvider(resource=Resource.create({"service.name": "shop"})))
        connect()
        """)
    assert {point.resource["service.name"] for point in receiver.points("pooltrace.time")} == {"shop"}


def test_a_borrow_through_a_helper_names_the_helpers_user(agent, postgres):
    @contextlib.contextmanager
    def database():
        with pool.connection() as connection:
            yield connection

    with psycopg_pool.ConnectionPool(postgres.dsn, min_size=1) as pool, database():
        line = sys._getframe().f_lineno - 1
    assert agent.span("lease").attributes["code.line.number"] == line


@pytest.mark.parametrize("slots", [False, True])
def test_a_meter_provider_without_a_hash_gets_our_metrics(run, receiver, slots):
    run(f"""
        import dataclasses
        from opentelemetry import metrics
        from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
        @dataclasses.dataclass(slots={slots})
        class Proxy:
            real: MeterProvider
            def get_meter(self, *arguments): return self.real.get_meter(*arguments)
        reader = PeriodicExportingMetricReader(OTLPMetricExporter())
        metrics.set_meter_provider(Proxy(MeterProvider([reader])))
        connect().execute("SELECT 1")
        """)
    assert receiver.total("db.client.operation.duration") == receiver.total("pooltrace.connects") == 1
