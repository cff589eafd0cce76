"""Spans through `Tracer`, called on the caller's thread."""

from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer

from pooltrace.telemetry import names
from pooltrace.telemetry.clock import wall_ns
from pooltrace.telemetry.records import Attributes, Parent, Record, Shape


class ApiSpans:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer

    def reserve(self, shape: Shape, parent: Parent, start: float) -> Parent:
        span = self._start(shape, parent, start, shape.attributes)
        ids = span.get_span_context()
        place = Parent(ids.trace_id, parent.span_id, ids.trace_flags.sampled)
        place.context = parent.context
        place.own_id = ids.span_id
        place.span = span
        return place

    def export(self, record: Record) -> None:
        shape, parent, start, end, _, count, seconds = record
        span = parent.span
        if span is None and (end - start < shape.shortest or (parent.context is None and not parent.sampled)):
            return
        attributes = shape.attributes.copy()
        if count is not None:
            attributes[shape.count_key] = count
        if seconds is not None:
            attributes.update(zip(shape.seconds_keys, seconds, strict=True))
        if span is None:
            span = self._start(shape, parent, start, attributes)
        else:
            span.set_attributes(attributes)
        for name, event in shape.events:
            span.add_event(name, event, wall_ns(end))
        if shape.failed:
            span.set_status(StatusCode.ERROR)
        span.end(wall_ns(end))

    def _start(self, shape: Shape, parent: Parent, start: float, attributes: Attributes) -> Span:
        kind = SpanKind.CLIENT if shape.phase in names.CLIENT_PHASES else SpanKind.INTERNAL
        links = [Link(other.span_context()) for other in shape.links]
        return self.tracer.start_span(
            shape.name, parent.as_context(), kind, attributes, links, wall_ns(start)
        )
