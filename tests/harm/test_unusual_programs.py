"""Legitimate things that real programs do around their database work."""

import contextlib
import signal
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
        from pooltrace.model.events import sessions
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
            making_the_provider = "pooltrace.telemetry.standalone.providers.Standalone.meter_provider"
            with mock.patch(making_the_provider, side_effect=KeyboardInterrupt):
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
        from pooltrace.runtime.agent import agent
        with mock.patch("threading.Thread") as thread, mock.patch("time.perf_counter") as counter:
            connection = connect()
        with mock.patch("time.monotonic"), mock.patch("time.time", side_effect=[]):
            connection.execute("SELECT pg_sleep(0.05)")
            agent.runtime._maintenance.run_soon().wait()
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


SDK = """
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
"""
POOL = """
        import psycopg_pool
        pool = psycopg_pool.ConnectionPool(os.environ["DSN"], min_size=1, open=True)
"""
TIME_OUT = f"""{POOL}
        with pool, pool.connection():
            try:
                pool.getconn(timeout=0.01)
            except psycopg_pool.PoolTimeout:
                pass
"""


def test_the_applications_code_runs_under_its_own_signal_mask(run):
    program = f"""
        import logging, signal, threading
        from opentelemetry import metrics
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        seen, logged = set(), threading.Event()
        def note(who): seen.add((who, *map(int, signal.pthread_sigmask(signal.SIG_BLOCK, ()))))
        class Handler(logging.Handler):
            def emit(self, record):
                note("log")
                if "no connection" in record.getMessage(): logged.set()
        class Provider(metrics.NoOpMeterProvider):
            def get_meter(self, *arguments):
                note("provider")
                return super().get_meter(*arguments)
        logging.getLogger().addHandler(Handler())
        metrics.set_meter_provider(Provider())
        {TIME_OUT}
        logged.wait()
        print(sorted(seen))
        """
    theirs = int(signal.SIGUSR1)
    assert (
        run(program, OTEL_BSP_SCHEDULE_DELAY="soon").stdout == f"{[('log', theirs), ('provider', theirs)]}\n"
    )


INI = "[loggers]\nkeys=root\n[handlers]\nkeys=\n[formatters]\nkeys=\n[logger_root]\nhandlers=\n"


@pytest.mark.parametrize(
    ("set_up", "warnings"),
    [
        ("dictConfig({'version': 1})", 1),
        (f"fileConfig(io.StringIO({INI!r}))", 1),
        ("dictConfig({'version': 1, 'root': {'level': 'ERROR'}})", 0),
        ("dictConfig({'version': 1, 'loggers': {'pooltrace': {'level': 'ERROR'}}})", 0),
        ("logging.getLogger('pooltrace').disabled = True", 0),
        ("logging.disable()", 0),
    ],
)
def test_our_warnings_are_silenced_only_on_purpose(run, set_up, warnings):
    program = f"""
        import io, logging
        from logging.config import dictConfig, fileConfig
        connect()
        {set_up}
        {TIME_OUT}
        """
    finished = run(program, OTEL_BSP_SCHEDULE_DELAY="soon")  # We have logged before, too.
    assert finished.stderr.count("no connection from pool") == warnings


@pytest.mark.parametrize(
    "call",
    [
        "borrow()",
        "threading.Thread(target=lambda: (threading.main_thread().join(), borrow())).start()",
    ],
)
def test_a_shutdown_during_a_borrow_is_no_leak(run, receiver, call):
    finished = run(f"""{SDK}{POOL}
        import threading
        def borrow():
            with pool, pool.connection() as connection:
                connection.execute("SELECT 1")
                provider.shutdown()
        {call}
        """)
    assert statements(receiver) == 1
    assert not any("pooltrace.lease.leak" in span.attributes for span in receiver.spans())
    assert "overdue" not in finished.stderr


@pytest.mark.parametrize("patch", ["", "from gevent import monkey; monkey.patch_all()"])
def test_a_lease_held_at_exit_has_its_span_although_the_sdk_shuts_down_first(run, receiver, patch):
    run(f"""
        {patch}{SDK}{POOL}
        held = pool.getconn()
        """)
    (lease,) = [span for span in receiver.spans() if span.name == "pool.lease"]
    assert lease.attributes["pooltrace.lease.leak"] == "held_at_exit"
