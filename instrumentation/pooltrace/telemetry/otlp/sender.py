"""Gets items to one endpoint in requests that it takes: retries, splits, and reads partial successes."""

import random
from collections.abc import Callable
from threading import Event
from typing import Protocol, TypeVar

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from pooltrace.runtime.realtime import time
from pooltrace.telemetry.delivery import Delivery
from pooltrace.telemetry.otlp.endpoint import Endpoint, Outcome, Reply

MAX_REQUEST_BYTES = 999_999  # Some backends take nothing of 1 MB or more.
_NEVER_TOO_LARGE = 2048  # An endpoint that says so of less has another problem, which splitting multiplies.
_SHORTEST_BACK_OFF = 0.1

Items = TypeVar("Items", bound="Sliceable")


class Sliceable(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self: Items, part: slice, /) -> Items: ...


class Sender:
    def __init__(self, endpoint: Endpoint, delivery: Delivery) -> None:
        self.transport = endpoint.transport
        self.delivery = delivery
        self.max_bytes = min(MAX_REQUEST_BYTES, endpoint.max_bytes if endpoint.max_bytes > 0 else 1 << 62)
        self._endpoint = endpoint
        self._jitter = random.Random().uniform  # The global generator is the application's.
        self._refused_during: Event | None = None

    def send(self, items: Items, encode: Callable[[Items], bytes]) -> int:
        """Returns how many of the items were lost."""
        request = encode(items)
        size, can_split = len(request), len(items) > 1
        was_refused = False
        if size <= self.max_bytes or not can_split:
            reply = self._post_with_retries(request)
            if reply.outcome is Outcome.ACCEPTED:
                return min(len(items), _rejected(reply.body))
            was_refused = reply.outcome is Outcome.TOO_LARGE
            if not (was_refused and can_split and size > _NEVER_TOO_LARGE):
                return len(items)
        del request
        half = len(items) // 2
        lost = self.send(items[:half], encode) + self.send(items[half:], encode)
        if was_refused and not lost:  # Later requests start smaller, so that few are sent twice.
            self.max_bytes = min(self.max_bytes, max(_NEVER_TOO_LARGE, size * 3 // 5))
        return lost

    def _post_with_retries(self, request: bytes) -> Reply:
        deadline = time.monotonic() + self._endpoint.retry_for
        timeout, back_off = self._endpoint.timeout, 1.0
        while True:
            ending = self.delivery.deliveries.ending
            if ending is self._refused_during:  # One refusal speaks for all that is left at exit.
                return Reply(Outcome.TRY_LATER)
            is_last_attempt = ending.is_set()
            reply = self.transport.post(request, timeout)
            if reply.outcome is not Outcome.TRY_LATER:
                return reply
            if is_last_attempt:
                self._refused_during = ending
                return reply
            wait = back_off * self._jitter(0.8, 1.2) if reply.retry_after is None else reply.retry_after
            wait = max(wait, _SHORTEST_BACK_OFF)
            if (left := deadline - time.monotonic() - wait) <= 0:
                return reply
            self.transport.pause()
            ending.wait(wait)
            timeout, back_off = min(timeout, left), back_off * 2


def _rejected(response: bytes) -> int:
    """Every signal's response has this count in the same field."""
    try:
        return max(0, ExportTraceServiceResponse.FromString(response).partial_success.rejected_spans)
    except DecodeError:  # Some gateways answer with text.
        return 0
