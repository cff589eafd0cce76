"""Requests stay within what the endpoint takes, and what it does not take is counted."""

import psycopg
import pytest

from tests.support.agent import running_agent
from tests.support.programs import run_program

MEGABYTE = 10**6
STATEMENTS = """
import os, psycopg
with psycopg.connect(os.environ["DSN"], autocommit=True) as connection:
    for number in range(int(os.environ["TIMES"])):
        connection.execute(os.environ["SQL"].format(number=number))
"""
WIDE = "SELECT " + ", ".join(f"pg_backend_pid() AS a_rather_long_column_name_{n}" for n in range(40))
MANY_SERIES = "WITH {0} AS (SELECT 1) SELECT * FROM {0}".format("a_table_with_a_long_name_" * 2 + "{number}")

both_protocols = pytest.mark.parametrize("protocol", ["http", "grpc"])


@pytest.fixture
def run(postgres, receiver, tmp_path):
    return lambda sql, times, **variables: run_program(
        STATEMENTS,
        tmp_path,
        receiver,
        DSN=postgres.dsn,
        POOLTRACE_ENABLED="true",
        SQL=sql,
        TIMES=times,
        **variables,
    )


def execute(postgres, sql, times):
    with psycopg.connect(postgres.dsn, autocommit=True) as connection:
        for number in range(times):
            connection.execute(sql.format(number=number))


@pytest.mark.parametrize(("setting", "most"), [(None, 512), (100, 100), (7, 7)])
def test_the_batch_size_holds_where_we_export_by_ourselves(run, receiver, setting, most):
    run("SELECT 1", 1500, OTEL_BSP_MAX_EXPORT_BATCH_SIZE=setting)
    assert max(len(request.spans) for request in receiver.requests) <= most
    assert len({span.span_id for span in receiver.spans()}) == len(receiver.spans()) == 1501


def test_the_processors_batch_size_holds(postgres, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "50")
    with running_agent(receiver) as agent:
        execute(postgres, "SELECT 1", 400)
        assert len(agent.spans()) == 401
    assert max(len(request.spans) for request in receiver.requests) == 50


@both_protocols
def test_no_request_reaches_a_megabyte_whatever_the_batch_size(run, receiver, protocol):
    run(WIDE, 1500, OTEL_BSP_MAX_EXPORT_BATCH_SIZE=100_000, **receiver.aim(protocol))
    sizes = [len(request.body) for request in receiver.requests]
    assert max(sizes) < MEGABYTE < sum(sizes) / 2
    assert len(receiver.spans()) == 1501


@both_protocols
def test_a_request_that_is_too_large_is_split(postgres, receiver, protocol):
    receiver.max_bytes = 20_000
    with running_agent(receiver, protocol=protocol) as agent:
        execute(postgres, "SELECT 1", 2000)
        assert len({span.span_id for span in agent.spans()}) == len(agent.spans()) == 2001
        refused = sum(request.status == 413 for request in receiver.requests)
        assert 0 < refused < (len(receiver.requests) - refused) / 2  # It learns the limit.
        assert agent.value("pooltrace.agent.dropped") == 0


def test_only_the_span_that_is_too_large_by_itself_is_lost(postgres, receiver):
    with running_agent(receiver) as agent:
        receiver.max_bytes = 2100
        execute(postgres, "SELECT 1", 10)
        execute(postgres, WIDE, 1)
        assert len(agent.spans()) == 12
        receiver.max_bytes = None
        assert agent.value("pooltrace.agent.dropped", signal="spans") == 1


@both_protocols
def test_spans_rejected_by_a_partial_success_are_counted(postgres, receiver, protocol):
    receiver.rejects = 1
    with running_agent(receiver, protocol=protocol) as agent:
        execute(postgres, "SELECT 1", 600)
        agent.flush()
        requests = [request for request in receiver.requests if request.signal == "traces"]
        assert agent.value("pooltrace.agent.dropped", signal="spans") == len(requests) > 0


def assert_metrics_came_whole_in_small_requests(receiver, limit):
    sizes = [len(each.body) for each in receiver.requests if each.signal == "metrics" and each.status == 200]
    assert max(sizes) < limit < sum(sizes)
    assert receiver.total("db.client.operation.duration") == 1900


@pytest.mark.parametrize(("protocol", "limit"), [("http", None), ("http", 50_000), ("grpc", 50_000)])
def test_our_own_metrics_are_split(run, receiver, protocol, limit):
    receiver.max_bytes = limit
    run(MANY_SERIES, 1900, **receiver.aim(protocol))
    assert_metrics_came_whole_in_small_requests(receiver, limit or MEGABYTE)


def test_our_histograms_do_not_make_the_applications_request_too_large(postgres, receiver):
    with running_agent(receiver) as agent:
        agent.meter_provider.get_meter("application").create_counter("orders").add(3)
        execute(postgres, MANY_SERIES, 1900)
        agent.flush()
        assert_metrics_came_whole_in_small_requests(receiver, MEGABYTE)
        assert [point.value for point in receiver.history("orders")] == [3]
