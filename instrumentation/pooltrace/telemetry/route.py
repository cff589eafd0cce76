"""Carries what the reducer has finished to the backends that were chosen at one moment.

Every method runs under the journal's lock. So calls into the application's SDK are not made here, but
left for the caller to make once it has let go.
"""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN

from pooltrace.runtime.faults import guarded
from pooltrace.telemetry.direct.context import SPAN_KEY, SUPPRESSED_KEY, SUPPRESSED_PLAIN_KEY
from pooltrace.telemetry.records import Fields, Parent, Record, SpanTemplate, as_record
from pooltrace.telemetry.sampling import ALWAYS, ID_MASK, NEVER, Sampling

BatchReader = Callable[[list[Fields]], None]


class SpanStarter(Protocol):
    def start_reserved(self, template: SpanTemplate, parent: Parent, start: float, place: Parent) -> None: ...


class Route:
    def __init__(
        self,
        sampling: Sampling | None = NEVER,
        api_spans: SpanStarter | None = None,
        on_caller: Sequence[Callable[[Record], None]] = (),
        in_batches: Sequence[BatchReader] = (),
        counts_buckets: bool = False,
        keeps_unsampled: bool = False,
    ) -> None:
        """`sampling` is None where only the provider's own sampler can tell."""
        self.needs_caller = bool(on_caller)
        self._sampling = sampling
        self._api_spans = api_spans
        self._on_caller = on_caller
        self._in_batches = in_batches
        self._counts_buckets = counts_buckets
        self.keeps_all = keeps_unsampled or self.needs_caller
        self._records: list[Fields] = []
        self._calls: list[Callable[[], object]] = []
        self._random_bits = random.Random().getrandbits  # The global generator is the application's.

    def parent(self, context: Context) -> Parent:
        span: Any = context.get(SPAN_KEY) or INVALID_SPAN
        trace_id, span_id, remote, flags, state, valid = span.get_span_context()
        sampling = self._sampling
        if not valid:
            trace_id = span_id = 0
            sampled = sampling is None or sampling.root > 0
        elif sampling is None:
            sampled = flags & 1 == 1
        else:
            bound = sampling.by_parent[remote][flags & 1]
            sampled = bound == ALWAYS or trace_id & ID_MASK < bound
        parent = Parent(trace_id, span_id, sampled, remote, state)
        if len(context) > valid and (context.get(SUPPRESSED_KEY) or context.get(SUPPRESSED_PLAIN_KEY)):
            parent.sampled = False
        elif self._api_spans is not None and (sampled or sampling is None):
            parent.context = context
        return parent

    def reserve(self, template: SpanTemplate, parent: Parent, start: float) -> Parent:
        """Give a span its id before it ends: it will have children, or it starts a trace."""
        trace_id, sampled = parent.trace_id, parent.sampled
        is_for_api = self._api_spans is not None and parent.context is not None
        if not trace_id:
            trace_id = self._random_bits(128) or 1
            sampled = sampled and (is_for_api or trace_id & ID_MASK < (self._sampling or NEVER).root)
        place = Parent(trace_id, parent.span_id, sampled, parent.remote, parent.state)
        place.own_id = self._random_bits(64) or 1
        if self._api_spans is not None and is_for_api:
            place.context = parent.context
            self._calls.append(partial(self._api_spans.start_reserved, template, parent, start, place))
        return place

    def emit(
        self,
        template: SpanTemplate,
        parent: Parent,
        start: float,
        end: float,
        value: float,
        number: int | None = None,
        seconds: tuple[float, ...] | None = None,
    ) -> Parent:
        """A phase has finished. Returns its place, which is reserved for it if it starts a trace."""
        if not parent.trace_id:
            parent = self.reserve(template, parent, start)
        if parent.sampled or self.keeps_all:
            self._records.append(record := (template, parent, start, end, value, number, seconds))
        if self._counts_buckets and (series := template.series) is not None:
            buckets = series.uncollected
            buckets.values.append(value)
            if parent.sampled and not buckets.above < value <= buckets.up_to:
                buckets.take_example(value, record)
        return parent

    def deliver(self) -> None:
        if self._records:
            records, self._records = self._records, []
            for read in self._in_batches:
                guarded(read, records)
            for export in self._on_caller:
                self._calls += [partial(export, as_record(record)) for record in records]

    def take_calls(self) -> list[Callable[[], object]]:
        self.deliver()
        calls, self._calls = self._calls, []
        return calls
