"""The agent inside the test process, on the usual SDK set-up, exporting to a real receiver."""

import time
from contextlib import contextmanager

from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc_metrics
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_spans
from opentelemetry.exporter.otlp.proto.http import metric_exporter as http_metrics
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_spans
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from pooltrace import PooltraceInstrumentor
from pooltrace.runtime import faults
from pooltrace.runtime.agent import agent as the_agent

POOL = "db.client.connection.pool.name"
NEVER_BY_ITSELF = 3_600_000


def runtime():
    """For the few tests that look inside."""
    return the_agent.runtime


def usual_providers(receiver, protocol="http", tracer_options=None, meter_options=None):
    if protocol == "grpc":
        spans = grpc_spans.OTLPSpanExporter(receiver.grpc_endpoint)
        metrics = grpc_metrics.OTLPMetricExporter(receiver.grpc_endpoint)
    else:
        spans = http_spans.OTLPSpanExporter(f"{receiver.http_endpoint}/v1/traces")
        metrics = http_metrics.OTLPMetricExporter(f"{receiver.http_endpoint}/v1/metrics")
    tracer_provider = TracerProvider(shutdown_on_exit=False, **(tracer_options or {}))
    tracer_provider.add_span_processor(BatchSpanProcessor(spans))
    reader = PeriodicExportingMetricReader(metrics, NEVER_BY_ITSELF)
    return tracer_provider, MeterProvider([reader], shutdown_on_exit=False, **(meter_options or {}))


class Agent:
    """Every method that reads telemetry flushes first."""

    def __init__(self, receiver, tracer_provider, meter_provider):
        self.receiver = receiver
        self.tracer_provider = tracer_provider
        self.meter_provider = meter_provider
        self.request = tracer_provider.get_tracer("application").start_as_current_span
        self.expected_faults = 0

    def flush(self):
        self.tracer_provider.force_flush()
        self.meter_provider.force_flush()

    def spans(self, phase=None):
        """Ours, in order of their start."""
        self.tracer_provider.force_flush()
        ours = [span for span in self.receiver.spans() if span.scope == "pooltrace"]
        wanted = [span for span in ours if phase in (None, span.attributes["pooltrace.phase"])]
        return sorted(wanted, key=lambda span: span.start)

    def span(self, phase):
        (only,) = self.spans(phase)
        return only

    def phases(self):
        """In order, without the connects that a pool makes in the background."""
        spans = [span for span in self.spans() if span.parent_span_id or span.name != "db.connect"]
        return [span.attributes["pooltrace.phase"] for span in spans]

    def points(self, metric, **labels):
        """A label is matched by the last part of its key: reason="exhausted", state="used", name="main"."""
        self.flush()
        return [
            point
            for point in self.receiver.points(metric)
            if labels.items()
            <= {key.split(".")[-1]: value for key, value in point.attributes.items()}.items()
        ]

    def value(self, metric, **labels):
        """The sum over matching series, of which there must be one. A histogram gives its count."""
        points = self.points(metric, **labels)
        assert points, f"no series of {metric} with {labels}"
        return sum(point.count if point.value is None else point.value for point in points)

    def nonzero(self, metric, label):
        """A counter's values by one label: nonzero("pooltrace.errors", "kind")."""
        totals = {}
        for point in self.points(metric):
            if point.value:
                name = point.attributes[f"pooltrace.{label}"]
                totals[name] = totals.get(name, 0) + point.value
        return totals

    def seconds(self):
        """`pooltrace.time` by activity."""
        totals = {}
        for point in self.points("pooltrace.time"):
            activity = point.attributes["pooltrace.activity"]
            totals[activity] = totals.get(activity, 0) + point.value
        return totals

    def exported_bytes(self):
        self.flush()
        return b"".join(request.body for request in self.receiver.requests)


@contextmanager
def running_agent(receiver, tracer_provider=None, meter_provider=None, **options):
    """Starts from nothing, and fails if the agent swallowed a fault of its own."""
    if tracer_provider is None:
        tracer_provider, meter_provider = usual_providers(receiver, **options)
    faults.count = 0
    faults._warned.clear()
    agent = Agent(receiver, tracer_provider, meter_provider)
    PooltraceInstrumentor().instrument(tracer_provider=tracer_provider, meter_provider=meter_provider)
    try:
        yield agent
    finally:
        PooltraceInstrumentor().uninstrument()
        tracer_provider.shutdown()
        meter_provider.shutdown()
    assert faults.count == agent.expected_faults, "the agent swallowed a fault: see the captured log"


def wait_until(condition, timeout=30.0):
    """Poll for a state that nothing signals, such as a row in pg_stat_activity."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the awaited state never came"
        time.sleep(0.005)
    return result
