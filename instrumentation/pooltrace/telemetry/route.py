"""Carries records to the ways out that were chosen at one moment."""

import random
import threading
from collections.abc import Callable, Sequence

from opentelemetry import context as context_api
from opentelemetry.context import Context
from opentelemetry.trace import get_current_span

from pooltrace.faults import guarded
from pooltrace.telemetry.public_api import ApiSpans
from pooltrace.telemetry.records import Parent, Record, Shape
from pooltrace.telemetry.sampling import ID_MASK, NEVER, Sampling

# Callers work off their own records in small batches. The code runs with warm caches, no thread
# holds the interpreter for long, and however busy the process is, no measurement is lost.
BATCH = 96

_SUPPRESSED = context_api._SUPPRESS_INSTRUMENTATION_KEY
_SUPPRESSED_PLAIN = "suppress_instrumentation"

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
        self._pending: list[Record] = []
        self._random_bits = random.Random().getrandbits  # The global generator is the application's.

    def parent(self, context: Context) -> Parent:
        trace_id, span_id, remote, flags, state, valid = get_current_span(context).get_span_context()
        sampling = self._sampling
        wanted = not (context.get(_SUPPRESSED) or context.get(_SUPPRESSED_PLAIN))
        if not valid:
            trace_id = span_id = 0
            sampled = wanted = wanted and (sampling is None or sampling.root > 0)
        elif sampling is None:
            sampled = wanted and flags & 1 == 1
        else:
            sampled = wanted = wanted and trace_id & ID_MASK < sampling.by_parent[remote][flags & 1]
        return Parent(
            trace_id, span_id, sampled, remote, state, context if wanted and self._api_spans else None
        )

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

    def emit(self, record: Record) -> None:
        pending = self._pending
        pending.append(record)
        # Never wait for the lock: this may be a finaliser that interrupted its holder.
        if len(pending) >= BATCH and self._lock.acquire(False):
            try:
                self.drain()
            finally:
                self._lock.release()
        if self._at_once:
            for export in self._at_once:
                guarded(export, record)

    def drain(self) -> None:
        """The caller holds the lock."""
        while batch := self._pending[:BATCH]:
            del self._pending[: len(batch)]
            for read in self._in_batches:
                guarded(read, batch)
            if len(batch) < BATCH:
                break
