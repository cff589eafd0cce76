"""What the model hands to telemetry: one small tuple per finished phase.

Everything that repeats lives in a long-lived `Shape` or `Series`, so that a way out can prepare it once.
"""

from collections.abc import Mapping, Sequence
from math import inf
from typing import Any, NamedTuple

from opentelemetry.context import Context
from opentelemetry.trace import (
    NonRecordingSpan,
    Span,
    SpanContext,
    TraceFlags,
    TraceState,
    set_span_in_context,
)

from pooltrace.telemetry import names
from pooltrace.telemetry.catalogue import Metric

Value = str | bool | int | float
Attributes = Mapping[str, Value]


class Series(NamedTuple):
    """One histogram with one set of attributes."""

    metric: Metric
    attributes: Attributes
    uncollected: Any  # The direct way's bucket counts.


class Parent:
    """Where a span belongs. A `trace_id` of 0 means that there is no current span.

    With `own_id` set, it is the place reserved for one span whose id was needed before it ended.
    """

    # Defaults stand here, so that the usual parent does not pay to set them.
    context: Context | None = None  # Kept only for the public API, whose processors may read baggage.
    own_id = 0
    span: Span | None = None
    wire: bytes | None = None

    def __init__(
        self,
        trace_id: int,
        span_id: int,
        sampled: bool,
        remote: bool = False,
        state: TraceState | None = None,
    ) -> None:
        self.trace_id = trace_id
        self.span_id = span_id
        self.sampled = sampled
        self.remote = remote
        self.state = state

    def inside(self) -> "Parent":
        """The parent for children of the reserved span."""
        parent = Parent(self.trace_id, self.own_id, self.sampled, False, self.state)
        if self.span is not None:
            parent.context = set_span_in_context(self.span, self.context)
        return parent

    def span_context(self) -> SpanContext:
        flags = TraceFlags(TraceFlags.SAMPLED if self.sampled else TraceFlags.DEFAULT)
        return SpanContext(self.trace_id, self.own_id or self.span_id, self.remote, flags, self.state)

    def as_context(self) -> Context:
        if self.span is not None:
            return set_span_in_context(self.span, self.context)
        if self.context is not None:
            return self.context
        return set_span_in_context(NonRecordingSpan(self.span_context()), Context())


class Shape:
    """All that is the same in spans of one kind, and the histogram that they feed."""

    __slots__ = (
        "attributes",
        "count_key",
        "events",
        "links",
        "name",
        "phase",
        "seconds_keys",
        "series",
        "shortest",
        "source",
        "template",
    )

    def __init__(
        self,
        phase: str,
        source: Any,
        attributes: Attributes,
        series: Series | None = None,
        *,
        name: str | None = None,
        shortest: float = -inf,
        count_key: str = "",
        seconds_keys: tuple[str, ...] = (),
        events: Sequence[tuple[str, Attributes]] = (),
        links: Sequence[Parent] = (),
    ) -> None:
        self.phase = phase
        self.source = source  # The model's account, for readers that group records by pool.
        self.name = name or names.SPAN_NAMES[phase]
        self.attributes = {names.PHASE: phase, **attributes}
        self.series = series
        self.shortest = shortest  # Shorter phases are measured but get no span.
        self.count_key = count_key
        self.seconds_keys = seconds_keys
        self.events = events
        self.links = links
        self.template: Any = None

    @property
    def failed(self) -> bool:
        return names.ERROR_TYPE in self.attributes

    def variant(self, attributes: Attributes, **changes: Any) -> "Shape":
        """The same with more attributes, and other values for the constructor's later arguments."""
        kept = ("series", "name", "shortest", "count_key", "seconds_keys")
        arguments = {name: getattr(self, name) for name in kept} | changes
        return Shape(self.phase, self.source, {**self.attributes, **attributes}, **arguments)


# Shape, parent, start, end, the histogram's value, the value for `count_key`, those for `seconds_keys`.
Record = tuple[Shape, Parent, float, float, float, int | None, tuple[float, ...] | None]
