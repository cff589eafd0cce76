"""The cheap way out for spans: encoded in batches, held in a bounded buffer, sent from our own thread."""

import threading
from collections import deque
from collections.abc import Callable

from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans

from pooltrace.telemetry import exporter_insides, sdk_insides
from pooltrace.telemetry.delivery import Delivery
from pooltrace.telemetry.records import Record
from pooltrace.telemetry.span_encoding import SpanEncoder, export_request
from pooltrace.worker import Worker

MAX_BUFFER_BYTES = 16 << 20
_SEND_EARLY_BYTES = 2 << 20
_MAX_REQUEST_BYTES = 3 << 20  # gRPC servers refuse more than 4 MiB by default.
_SEND_INTERVAL = 1.0


class DirectSpans:
    def __init__(self, parts: sdk_insides.TracerParts, before_sending: Callable[[], None]) -> None:
        self.parts = parts
        self._before_sending = before_sending
        self._encoder = SpanEncoder(parts.value_limit, parts.event_value_limit)
        self._exporters = [exporter_insides.private_copy(exporter) for exporter in parts.exporters]
        self._deliveries = [Delivery("spans") for _ in self._exporters]
        self._buffer: deque[tuple[bytes, int]] = deque()
        # One writer each, so that they need no lock.
        self._bytes_in = self._bytes_out = 0
        self._worker = Worker("spans", min(parts.interval, _SEND_INTERVAL), self._send)

    def export_batch(self, records: list[Record]) -> None:
        self.buffer(*self._encoder.encode(records))

    def buffer(self, encoded: bytes, count: int) -> None:
        waiting = self._bytes_in - self._bytes_out + len(encoded)
        if waiting > MAX_BUFFER_BYTES:
            self._deliveries[0].lost(count, "the buffer is full")
        elif count:
            self._bytes_in += len(encoded)
            self._buffer.append((encoded, count))
            if waiting > _SEND_EARLY_BYTES:
                self._worker.wake()

    def flush(self) -> threading.Event:
        return self._worker.run_soon()

    def retire(self) -> list[tuple[bytes, int]]:
        """Stop, and give up what has not been sent."""
        self._worker.stop()
        return self._take(MAX_BUFFER_BYTES)

    def _take(self, most_bytes: int) -> list[tuple[bytes, int]]:
        chunks: list[tuple[bytes, int]] = []
        size = 0
        try:
            while not chunks or size + len(self._buffer[0][0]) <= most_bytes:
                chunks.append(self._buffer.popleft())
                size += len(chunks[-1][0])
        except IndexError:
            pass
        self._bytes_out += size
        return chunks

    def _send(self) -> None:
        self._before_sending()
        goal = self._bytes_in  # Later spans wait for the next round, so that a flush ends under load.
        while self._bytes_out < goal and (chunks := self._take(_MAX_REQUEST_BYTES)):
            resource = self.parts.resource()
            head = ResourceSpans(
                resource=exporter_insides.encode_resource(resource), schema_url=resource.schema_url
            )
            count = sum(spans for _, spans in chunks)
            batch = exporter_insides.EncodedBatch(
                export_request(head, [encoded for encoded, _ in chunks]), count
            )
            del chunks
            for exporter, delivery in zip(self._exporters, self._deliveries, strict=True):
                delivery.attempt(exporter.export, batch, count)
