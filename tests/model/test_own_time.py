"""With a synchronous span processor, the time that our spans take to export is nobody's activity."""

import time

import psycopg_pool
from opentelemetry.sdk.trace import SpanProcessor

from tests.support.agent import running_agent, usual_providers


class Slow(SpanProcessor):
    seconds = 0.0

    def on_end(self, span):
        start = time.perf_counter()
        time.sleep(0.05)
        self.seconds += time.perf_counter() - start


def test_it_is_not_the_applications_idle_hold(receiver, postgres):
    tracer_provider, meter_provider = usual_providers(receiver)
    tracer_provider.add_span_processor(slow := Slow())
    with (
        running_agent(receiver, tracer_provider, meter_provider) as agent,
        psycopg_pool.ConnectionPool(postgres.dsn, min_size=1) as pool,
    ):
        pool.wait()
        start, slow.seconds = time.perf_counter(), 0.0
        with pool.connection() as connection:
            connection.execute("SELECT 1").fetchall()
            connection.execute("VALUES (1), (2)").fetchone()
            connection.execute("SELECT 3")
        not_ours = time.perf_counter() - start - slow.seconds

        assert len(agent.phases()) == 9
        assert 0 < sum(agent.seconds().values()) <= not_ours
        lease = {name.rpartition(".")[2]: value for name, value in agent.span("lease").attributes.items()}
        parts = lease["database_seconds"] + lease["idle_in_transaction_seconds"] + lease["idle_held_seconds"]
        assert abs(parts - lease["held_seconds"]) < 1e-6
        assert lease["held_seconds"] <= not_ours
