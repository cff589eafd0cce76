"""Cuts and joins runs of encoded spans, and puts an export request around them."""

from collections.abc import Sequence

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.common.v1.common_pb2 import InstrumentationScope
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import INVALID_SPAN_CONTEXT

from pooltrace.telemetry import names
from pooltrace.telemetry.direct.encoding import varint
from pooltrace.version import __version__

_RESOURCE_SPANS, _SCOPE_SPANS = b"\x0a", b"\x12"
_MOST_FOR_TAGS_AND_LENGTHS = 12
_SCOPE = ScopeSpans(
    scope=InstrumentationScope(name=names.SCOPE, version=__version__), schema_url=names.SCHEMA_URL
).SerializeToString()


class EncodedSpans:
    """Repeated `ScopeSpans.spans` fields: each a tag byte, a varint length, and that many bytes."""

    __slots__ = ("count", "data")

    def __init__(self, data: bytes, count: int) -> None:
        self.data = data
        self.count = count

    @staticmethod
    def joined(runs: Sequence["EncodedSpans"]) -> "EncodedSpans":
        return EncodedSpans(b"".join([run.data for run in runs]), sum(map(len, runs)))

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, part: slice) -> "EncodedSpans":
        start, stop, _ = part.indices(self.count)
        return self.split(stop)[0].split(start)[1]

    def split(self, count: int) -> tuple["EncodedSpans", "EncodedSpans"]:
        """The first `count` spans, and the rest."""
        data, at = self.data, 0
        for _ in range(count):
            low, high = data[at + 1], data[at + 2]
            if low >= 0x80 > high:  # The usual length, of two bytes.
                at += (high << 7) + low - 0x80 + 3
            else:
                at = _end_of_field(data, at)
        return EncodedSpans(data[:at], count), EncodedSpans(data[at:], self.count - count)


def _end_of_field(data: bytes, at: int) -> int:
    size = shift = 0
    while True:
        at += 1
        size |= (data[at] & 0x7F) << shift
        shift += 7
        if data[at] < 0x80:
            return at + 1 + size


class RequestWriter:
    def __init__(self, resource: Resource) -> None:
        # The SDK's public encoder gives a resource only together with a span.
        (head,) = encode_spans([ReadableSpan("", INVALID_SPAN_CONTEXT, resource=resource)]).resource_spans
        head.ClearField("scope_spans")
        self._resource: bytes = head.SerializeToString()
        self.overhead = len(self._resource) + len(_SCOPE) + _MOST_FOR_TAGS_AND_LENGTHS

    def request(self, spans: EncodedSpans) -> bytes:
        """A whole `ExportTraceServiceRequest`."""
        size = len(_SCOPE) + len(spans.data)
        head = self._resource + _SCOPE_SPANS + varint(size)
        return b"".join([_RESOURCE_SPANS, varint(len(head) + size), head, _SCOPE, spans.data])
