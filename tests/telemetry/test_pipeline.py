"""Switching off and on again on the same providers."""

import contextlib

import psycopg

from pooltrace import PooltraceInstrumentor


def test_counters_and_histograms_go_on_where_they_were(agent, postgres):
    providers = {"tracer_provider": agent.tracer_provider, "meter_provider": agent.meter_provider}
    with psycopg.connect(postgres.dsn, autocommit=True) as connection:
        for failures in (1, 2, 3):
            with contextlib.suppress(psycopg.Error):
                connection.execute("SELECT 1 / 0")
            assert agent.nonzero("pooltrace.errors", "kind") == {"sql_error": failures}
            assert agent.value("db.client.operation.duration") == failures

            PooltraceInstrumentor().uninstrument()
            connection.execute("SELECT 'unseen'")
            PooltraceInstrumentor().instrument(**providers)
    assert len(agent.spans("execute")) == 3
