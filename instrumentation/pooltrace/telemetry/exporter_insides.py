"""Everything that touches private parts of the OTLP exporters, which differ between releases.

We send through a private copy of the configured exporter. It has the same endpoint, TLS, headers,
compression and retries, but its own connection, so the application's exporter is never called or held up.
"""

import copy
import logging
import random
import threading
from types import FunctionType
from typing import Any

from opentelemetry.exporter.otlp.proto.common._internal import _encode_resource as encode_resource
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service

from pooltrace.realtime import time

__all__ = ["EncodedBatch", "encode_resource", "private_copy", "quiet_copy"]

_silent = logging.Logger("pooltrace.exporter", logging.CRITICAL + 1)


class EncodedBatch:
    """Stands in for both the list of spans and the request that an exporter would make of it."""

    def __init__(self, request: bytes, spans: int) -> None:
        self._request = request
        self._spans = spans

    def __len__(self) -> int:
        return self._spans

    def SerializePartialToString(self) -> bytes:
        return self._request


class _EncodedBatchStub:
    def __init__(self, channel: Any) -> None:
        self.Export = channel.unary_unary(
            f"/{service.DESCRIPTOR.services_by_name['TraceService'].full_name}/Export",
            request_serializer=EncodedBatch.SerializePartialToString,
            response_deserializer=service.ExportTraceServiceResponse.FromString,
        )


def quiet_copy(part: Any, **replaced_globals: object) -> Any:
    """A shallow copy whose methods log nothing, and use neither the application's `random` nor its `time`."""
    replaced = {"logger": _silent, "_logger": _silent, "random": random.Random(), **replaced_globals}
    methods: dict[str, object] = {}
    for ancestor in reversed(type(part).__mro__):
        for name, member in vars(ancestor).items():
            if type(member) is FunctionType and member.__module__.startswith("opentelemetry.exporter."):
                scope = member.__globals__ | replaced
                if "time" in scope:
                    scope["time"] = time.time if callable(scope["time"]) else time
                rebound = FunctionType(member.__code__, scope, name, member.__defaults__, member.__closure__)
                rebound.__kwdefaults__ = member.__kwdefaults__
                methods[name] = rebound
            else:
                methods.pop(name, None)
    twin: Any = object.__new__(type(type(part).__name__, (type(part),), methods))
    for name, value in vars(part).items():
        if name == "_logger":
            value = _silent
        elif isinstance(value, threading.Event):
            value = threading.Event()
        elif name == "_export_lock":
            value = threading.Lock()
        elif name == "_client" and hasattr(value, "_transport"):
            value = quiet_copy(value)
        setattr(twin, name, value)
    return twin


def private_copy(exporter: Any) -> Any:
    """A copy of a stock span exporter that takes an `EncodedBatch`."""
    if hasattr(exporter, "_stub") and not hasattr(exporter, "_initialize_channel_and_stub"):
        # An older gRPC exporter hides its channel. That is safe to share, but takes only real messages.
        parse = service.ExportTraceServiceRequest.FromString
        return quiet_copy(exporter, encode_spans=lambda batch: parse(batch.SerializePartialToString()))
    twin = quiet_copy(exporter, encode_spans=lambda batch: batch)
    if hasattr(twin, "_stub"):
        twin._stub = _EncodedBatchStub
        twin._initialize_channel_and_stub()
    elif hasattr(twin, "_session"):
        twin._session = _with_own_connections(twin._session)
    else:
        transport = twin._client._transport = copy.copy(twin._client._transport)
        if hasattr(transport, "_session"):
            transport._session = _with_own_connections(transport._session)
        else:
            transport._pool = type(transport._pool)(**transport._pool.connection_pool_kw)
    return twin


def _with_own_connections(session: Any) -> Any:
    twin = object.__new__(type(session))
    vars(twin).update(vars(session), adapters=copy.deepcopy(session.adapters))
    return twin
