"""On the public API our spans share the SDK's queue with the application's, and give way first."""

import threading

import psycopg
import pytest
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.agent import running_agent, usual_providers


class Stalled(InMemorySpanExporter):
    def __init__(self):
        super().__init__()
        self.may_go_on = threading.Event()

    def export(self, spans):
        self.may_go_on.wait()
        return super().export(spans)


class Forwarding(SpanProcessor):
    def __init__(self, inner):
        self.inner = inner

    def on_end(self, span):
        self.inner.on_end(span)

    def force_flush(self, timeout_millis=30000):
        return self.inner.force_flush(timeout_millis)

    def shutdown(self):
        self.inner.shutdown()


@pytest.mark.parametrize("wrap", [lambda processor: processor, Forwarding], ids=["plain", "wrapped"])
def test_every_request_span_arrives_and_each_of_ours_arrives_or_is_counted(postgres, receiver, wrap):
    tracer_provider, meter_provider = usual_providers(receiver)
    backend = Stalled()
    processor = BatchSpanProcessor(backend, max_queue_size=200, max_export_batch_size=50)
    tracer_provider.add_span_processor(wrap(processor))
    with running_agent(receiver, tracer_provider, meter_provider) as agent:
        try:
            with psycopg.connect(postgres.dsn, autocommit=True) as connection:
                for _ in range(100):
                    with agent.request("request"):
                        for _ in range(5):
                            connection.execute("SELECT 1")
        finally:
            backend.may_go_on.set()
        agent.flush()

        names = [span.name for span in backend.get_finished_spans()]
        assert names.count("request") == 100
        dropped = agent.value("pooltrace.agent.dropped", signal="spans")
        assert dropped == 501 - (len(names) - 100) > 0
        assert len(agent.spans()) == 501  # The processor with room has lost none.
    assert "on_end" not in vars(processor)
