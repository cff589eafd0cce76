"""The receiver that other tests trust, checked against the SDK's own exporters."""

import socket

import grpc
import pytest
import requests
from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc_metrics
from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_traces
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http import metric_exporter as http_metrics
from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_traces
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import TraceServiceStub
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import Link, SpanKind, StatusCode

ONE_SPAN = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": [{"name": "one"}]}]}])


@pytest.mark.parametrize("way", ["grpc", "none", "gzip", "deflate"])
def test_spans_and_points_arrive_as_they_were_made(receiver, way):
    if way == "grpc":
        spans = grpc_traces.OTLPSpanExporter(receiver.grpc_endpoint, headers="team=db")
        points = grpc_metrics.OTLPMetricExporter(receiver.grpc_endpoint)
    else:
        options = {"headers": {"Team": "db"}, "compression": Compression(way)}
        spans = http_traces.OTLPSpanExporter(f"{receiver.http_endpoint}/v1/traces", **options)
        points = http_metrics.OTLPMetricExporter(f"{receiver.http_endpoint}/v1/metrics", **options)
    tracing = TracerProvider(resource=Resource({"service.name": "shop"}))
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    metering = MeterProvider([PeriodicExportingMetricReader(points)])
    tracer, meter = tracing.get_tracer("scope"), metering.get_meter("scope")
    with tracer.start_as_current_span("request") as request:
        links = [Link(request.get_span_context())]
        span = tracer.start_span("query", None, SpanKind.CLIENT, {"n": 0, "l": ["a"]}, links, 10**9)
        span.add_event("seen", {"ok": False})
        span.set_status(StatusCode.ERROR, "why")
        span.end(25 * 10**8)
        meter.create_histogram("wait", "s", explicit_bucket_boundaries_advisory=[1]).record(2.5)
    counter = meter.create_counter("calls")
    counter.add(1, {"pool": "a", "state": "x"})
    metering.force_flush()
    counter.add(2, {"pool": "a", "state": "x"})
    counter.add(4, {"pool": "b"})
    metering.shutdown()
    tracing.shutdown()

    child, root = receiver.spans()
    assert (child.name, child.kind, child.duration, child.scope) == ("query", "CLIENT", 1.5, "scope")
    assert (child.parent_span_id, child.links[0].span_id, root.parent_span_id) == (root.span_id,) * 2 + ("",)
    assert (child.attributes, child.events[0].attributes) == ({"n": 0, "l": ["a"]}, {"ok": False})
    assert (child.status_code, child.status_message, child.resource) == (
        "ERROR",
        "why",
        {"service.name": "shop"},
    )
    assert receiver.requests[0].headers["team"] == "db"
    assert [point.value for point in receiver.history("calls", {"pool": "a"})] == [1, 3]
    assert (receiver.total("calls"), receiver.total("wait")) == (7, 1)
    assert receiver.metric_names() == {"calls", "wait"}
    (wait,) = receiver.points("wait")
    assert (wait.sum, wait.bounds, wait.bucket_counts, wait.temporality) == (2.5, [1], [0, 1], "CUMULATIVE")
    assert receiver.history("wait")[0].exemplars[0].trace_id == root.trace_id


def test_http_faults(receiver):
    with requests.Session() as session:
        session.trust_env = False

        def send(timeout=10):
            url = f"{receiver.http_endpoint}/v1/traces"
            return session.post(url, ONE_SPAN.SerializeToString(), timeout=timeout).status_code

        receiver.status = 429
        assert send() == 429
        receiver.status, receiver.mute = 200, True
        with pytest.raises(requests.Timeout):
            send(timeout=0.1)
        receiver.wait_for(lambda: len(receiver.requests) == 2)
        assert receiver.spans() == []
        receiver.mute, receiver.delay = False, 60
        with pytest.raises(requests.Timeout):
            send(timeout=0.1)
        receiver.wait_for(receiver.spans)
        receiver.delay = 0
        assert send() == 200
        receiver.stop()
        with pytest.raises(requests.ConnectionError):
            send()
        receiver.clear()
        receiver.start()
        assert send() == 200
        assert len(receiver.spans()) == 1


def test_grpc_faults(receiver):
    address = receiver.grpc_endpoint.removeprefix("http://")
    with grpc.insecure_channel(address) as channel:
        export = TraceServiceStub(channel).Export
        receiver.status = 503
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            export(ONE_SPAN)
        receiver.status, receiver.mute = 200, True
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            export(ONE_SPAN, timeout=0.1)
        receiver.stop()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address.split(":"))
    receiver.mute = False
    receiver.start()
    with grpc.insecure_channel(address) as channel:
        TraceServiceStub(channel).Export(ONE_SPAN, wait_for_ready=True, timeout=30)
    assert len(receiver.spans()) == 1


def test_waiting_in_vain_raises(receiver):
    with pytest.raises(TimeoutError):
        receiver.wait_for(receiver.spans, timeout=0.01)
