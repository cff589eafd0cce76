"""A Collector that misbehaves costs telemetry, which is counted, and nothing else."""

import logging
import threading
import time

import psycopg_pool
import pytest

from pooltrace.telemetry import delivery, direct_spans, sources
from pooltrace.telemetry.outlet import outlet
from pooltrace.telemetry.route import BATCH
from tests.support.agent import running_agent, wait_until
from tests.support.programs import run_program

FAULTS = {
    "refusing": lambda receiver: receiver.stop(),
    "mute": lambda receiver: setattr(receiver, "mute", True),
    "slow": lambda receiver: setattr(receiver, "delay", 3),
    "429": lambda receiver: setattr(receiver, "status", 429),
    "503": lambda receiver: setattr(receiver, "status", 503),
}


def recover(receiver, fault):
    receiver.mute, receiver.delay, receiver.status = False, 0, 200
    if fault == "refusing":
        receiver.start()


def transact(pool, times):
    for _ in range(times):
        with pool.connection() as connection:
            connection.execute("SELECT 1").fetchall()


@pytest.mark.parametrize("protocol", ["http", "grpc"])
@pytest.mark.parametrize("fault", FAULTS)
def test_an_outage_is_counted_and_logged_twice(postgres, receiver, monkeypatch, caplog, fault, protocol):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1")
    monkeypatch.setattr(delivery, "_QUIET_BEFORE_RECOVERY", 0)
    with (
        running_agent(receiver, protocol=protocol) as agent,
        psycopg_pool.ConnectionPool(postgres.dsn, min_size=1) as pool,
    ):
        pool.wait()
        agent.flush()
        FAULTS[fault](receiver)
        for round_ in (1, 2):
            transact(pool, 10)
            outlet.flush(0)
            wait_until(lambda: sources.dropped["spans"] == 60 * round_, 100)  # noqa: B023
        recover(receiver, fault)
        sent = 20
        while len(caplog.records) < 2:  # A gRPC channel reconnects when it sees fit.
            transact(pool, 1)
            sent += 1
            outlet.flush(10)

        losing, again = [record for record in caplog.records if record.levelno >= logging.WARNING]
        wait_until(lambda: agent.points("db.client.connection.use_time"), 60)
        assert agent.value("db.client.connection.use_time") == sent
        assert agent.value("pooltrace.agent.dropped", signal="spans") >= 120
        assert ("is losing spans" in losing.message, "delivers spans again" in again.message) == (True, True)


def test_a_mute_collector_holds_up_no_caller_and_memory_stays_bounded(agent, postgres, monkeypatch):
    monkeypatch.setattr(direct_spans, "MAX_BUFFER_BYTES", 200_000)
    agent.receiver.mute = True
    with psycopg_pool.ConnectionPool(postgres.dsn, min_size=1) as pool:
        transact(pool, 1)
        agent.receiver.wait_for(lambda: agent.receiver.requests)
        transact(pool, 500)

        assert len(agent.receiver.requests) == 1  # All that was done while one export hung.
        assert sum(len(chunk) for chunk, _ in outlet.spans.way._buffer) <= 200_000
        assert len(outlet.pending) < BATCH + 6
        assert sources.dropped["spans"] > 1500
        agent.receiver.mute = False
        agent.receiver.stop()
        agent.receiver.start()
        assert agent.value("db.client.connection.use_time") == 501


def test_nothing_is_dropped_with_a_distant_collector_and_eight_busy_threads(agent, postgres):
    agent.receiver.delay = 0.05
    with psycopg_pool.ConnectionPool(postgres.dsn, min_size=8) as pool:
        pool.wait()
        threads = [threading.Thread(target=transact, args=(pool, 1000)) for _ in range(8)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    assert len(agent.spans()) == 8 + 6 * 8000
    assert agent.value("pooltrace.agent.dropped") == 0


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
@pytest.mark.parametrize("fault", ["refusing", "mute", "503"])
def test_exit_does_not_wait_for_the_exporters_timeout(postgres, receiver, tmp_path, fault, protocol):
    endpoint = receiver.grpc_endpoint if protocol == "grpc" else receiver.http_endpoint
    FAULTS[fault](receiver)
    program = f"import psycopg, time; psycopg.connect({postgres.dsn!r}).close(); print(time.time())"
    settings = {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    finished = run_program(
        program, tmp_path, receiver, POOLTRACE_ENABLED="true", OTEL_EXPORTER_OTLP_TIMEOUT=60, **settings
    )
    assert time.time() - float(finished.stdout) < 10
    assert "pooltrace gave up" in finished.stderr
