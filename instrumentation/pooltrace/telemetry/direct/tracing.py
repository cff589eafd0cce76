"""Reads a tracer provider's set-up. Anything that could see or change our spans is an `UnsupportedSetup`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from opentelemetry.sdk import trace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from pooltrace.telemetry.direct.compat import (
    UnsupportedSetup,
    private,
    require_enabled,
    require_exactly,
    require_unpatched,
)
from pooltrace.telemetry.direct.exporters import require_plain_otlp
from pooltrace.telemetry.sampling import ALWAYS, Sampling, uniform

_MOST_WE_PUT_ON_A_SPAN = {"span_attributes": 24, "event_attributes": 12, "events": 10, "links": 10}


class TracingSetup(NamedTuple):
    sampling: Sampling
    exporters: tuple[Any, ...]
    interval: float
    batch_size: int
    value_limit: int | None
    event_value_limit: int | None
    resource: Callable[[], Resource]

    def same_as(self, other: "TracingSetup") -> bool:
        return self._replace(resource=other.resource) == other


class FlushRelay(NamedTuple):
    """Lets `force_flush` and `shutdown` on the application's provider reach our own buffer."""

    flush: Callable[[float], bool]
    shutdown: Callable[[], None]


def _bound(sampler: Any) -> int:
    if type(sampler) is sampling.TraceIdRatioBased:
        require_unpatched(sampler, "should_sample")
        return sampler.bound
    require_exactly(sampler, sampling.StaticSampler, "should_sample")
    decision = private(sampler, "_decision")
    if decision is sampling.Decision.RECORD_ONLY:
        raise UnsupportedSetup("the sampler records spans that it does not sample")
    return 0 if decision is sampling.Decision.DROP else ALWAYS


def sampling_of(sampler: Any) -> Sampling:
    if not isinstance(sampler, sampling.ParentBased):
        return uniform(_bound(sampler))
    require_unpatched(sampler, "should_sample")

    def bound(name: str) -> int:
        return _bound(private(sampler, name))

    local = bound("_local_parent_not_sampled"), bound("_local_parent_sampled")
    remote = bound("_remote_parent_not_sampled"), bound("_remote_parent_sampled")
    return Sampling(bound("_root"), (local, remote))


def value_limits(limits: trace.SpanLimits) -> tuple[int | None, int | None]:
    for name, needed in _MOST_WE_PUT_ON_A_SPAN.items():
        if (limit := getattr(limits, f"max_{name}")) is not None and limit < needed:
            raise UnsupportedSetup(f"the limit of {limit} {name.replace('_', ' ')} could cut our spans")
    return limits.max_span_attribute_length, limits.max_attribute_length


def batcher_of(processor: BatchSpanProcessor) -> Any:
    """What holds the processor's queue and settings. Older processors hold them under public names."""
    return private(processor, "_batch_processor", in_older=processor)


def batch_setting(processor: BatchSpanProcessor, name: str) -> Any:
    batcher = batcher_of(processor)
    return getattr(processor, name.lstrip("_")) if batcher is processor else private(batcher, name)


def processors_of(tracer: Any) -> tuple[Any, ...]:
    return tuple(private(tracer.span_processor, "_span_processors"))


def tracing_setup(provider: Any, tracer: Any) -> TracingSetup:
    require_exactly(provider, trace.TracerProvider, "get_tracer")
    require_exactly(tracer, trace.Tracer, "start_span")
    require_unpatched(trace.Span, "end", "set_attribute", "set_attributes")
    require_exactly(tracer.id_generator, RandomIdGenerator, "generate_span_id", "generate_trace_id")
    require_exactly(tracer.span_processor, trace.SynchronousMultiSpanProcessor, "on_start", "on_end")
    require_enabled(tracer)
    if not (processors := processors_of(tracer)):
        raise UnsupportedSetup("the provider has no span processor")
    for processor in processors:
        require_exactly(processor, BatchSpanProcessor, "on_start", "on_end")
        require_plain_otlp(processor.span_exporter)
    return TracingSetup(
        sampling_of(tracer.sampler),
        tuple(processor.span_exporter for processor in processors),
        min(batch_setting(processor, "_schedule_delay_millis") for processor in processors) / 1000,
        min(batch_setting(processor, "_max_export_batch_size") for processor in processors),
        *value_limits(private(tracer, "_span_limits")),
        partial(getattr, tracer, "resource"),
    )


def set_relay(tracer: Any, relay: FlushRelay | None) -> None:
    """Ours goes before the processors. It is not one of them, or every span would pay for three calls."""
    holder = tracer.span_processor
    if relay is None:
        for name in ("force_flush", "shutdown"):
            vars(holder).pop(name, None)
        return

    def force_flush(timeout_millis: int = 30000) -> bool:
        ours = relay.flush(timeout_millis / 1000)
        return bool(type(holder).force_flush(holder, timeout_millis) and ours)

    def shutdown() -> None:
        relay.shutdown()
        type(holder).shutdown(holder)

    vars(holder).update(force_flush=force_flush, shutdown=shutdown)
