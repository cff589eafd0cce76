"""Carries records to the ways out that were chosen at one moment."""

import random
import threading
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import INVALID_SPAN

from pooltrace.faults import guarded
from pooltrace.telemetry.api.spans import ApiSpans
from pooltrace.telemetry.direct.context import SPAN_KEY, SUPPRESSED_KEY, SUPPRESSED_PLAIN_KEY
from pooltrace.telemetry.records import Parent, Record, Shape
from pooltrace.telemetry.sampling import ALWAYS, ID_MASK, NEVER, Sampling

# Callers work off their own records in small batches. The code runs with warm caches, no thread
# holds the interpreter for long, and however busy the process is, no measurement is lost.
BATCH = 360

BatchReader = Callable[[list[Record]], None]


class Route:
    def __init__(
        self,
        lock: threading.Lock,
        sampling: Sampling | None = NEVER,
        api_spans: ApiSpans | None = None,
        at_once: Sequence[Callable[[Record], None]] = (),
        in_batches: Sequence[BatchReader] = (),
    ) -> None:
        self._lock = lock
        self._sampling = sampling
        self._api_spans = api_spans
        self._at_once = at_once
        self._in_batches = in_batches
        self.pending: list[Record] = []
        self.emit: Callable[[Record], None] = self._export_and_keep if at_once else self.pending.append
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

    def reserve(self, shape: Shape, parent: Parent, start: float) -> Parent:
        """Give a span its id before it ends: it will have children, or it starts a trace."""
        if self._api_spans is not None and parent.context is not None:
            return self._api_spans.reserve(shape, parent, start)
        trace_id, sampled = parent.trace_id, parent.sampled
        if not trace_id:
            trace_id = self._random_bits(128) or 1
            sampled = sampled and trace_id & ID_MASK < (self._sampling or NEVER).root
        place = Parent(trace_id, parent.span_id, sampled, parent.remote, parent.state)
        place.own_id = self._random_bits(64) or 1
        return place

    def _export_and_keep(self, record: Record) -> None:
        self.pending.append(record)
        for export in self._at_once:
            guarded(export, record)

    def work_off(self) -> None:
        # Never wait for the lock: this may be a finaliser that interrupted its holder.
        if len(self.pending) >= BATCH and self._lock.acquire(False):
            try:
                self.drain()
            finally:
                self._lock.release()

    def drain(self) -> None:
        """The caller holds the lock."""
        while batch := self.pending[:BATCH]:
            del self.pending[: len(batch)]
            for read in self._in_batches:
                guarded(read, batch)
            if len(batch) < BATCH:
                break
