"""Passes spans that were encoded but not yet sent through the public API.

The application may add a processor at any moment, and its scrubbing must see every span that leaves.
"""

from collections.abc import Iterable

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, Span, SpanFlags, Status

from pooltrace.telemetry.records import Attributes


def replay(encoded: bytes, tracer: trace.Tracer) -> None:
    spans = {span.span_id: span for span in ScopeSpans.FromString(encoded).spans}
    started: dict[bytes, trace.Span] = {}

    def start(span: Span) -> trace.Span:
        if span.span_id not in started:
            if span.parent_span_id in spans:  # The tracer gives it a new id, which its children need.
                parent = start(spans[span.parent_span_id])
            else:
                parent = trace.NonRecordingSpan(_sampled(span, span.parent_span_id))
            started[span.span_id] = tracer.start_span(
                span.name,
                trace.set_span_in_context(parent, Context()),
                trace.SpanKind.CLIENT if span.kind == Span.SPAN_KIND_CLIENT else trace.SpanKind.INTERNAL,
                _decoded(span.attributes),
                [trace.Link(_sampled(link, link.span_id)) for link in span.links],
                span.start_time_unix_nano,
            )
        return started[span.span_id]

    for span in spans.values():
        live = start(span)
        for event in span.events:
            live.add_event(event.name, _decoded(event.attributes), event.time_unix_nano)
        if span.status.code == Status.STATUS_CODE_ERROR:
            live.set_status(trace.StatusCode.ERROR)
        live.end(span.end_time_unix_nano)


def _sampled(source: Span | Span.Link, span_id: bytes) -> trace.SpanContext:
    return trace.SpanContext(
        int.from_bytes(source.trace_id, "big"),
        int.from_bytes(span_id, "big"),
        bool(source.flags & SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK),
        trace.TraceFlags(trace.TraceFlags.SAMPLED),
        trace.TraceState.from_header([source.trace_state]),
    )


def _decoded(pairs: Iterable[KeyValue]) -> Attributes:
    return {pair.key: pair.value.ListFields()[0][1] for pair in pairs}
