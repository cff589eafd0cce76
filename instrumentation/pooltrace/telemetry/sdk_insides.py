"""Everything that touches private parts of the SDK, which differ between releases.

Whatever is not recognised here raises `NotStock`, and that signal then leaves through the public API.
"""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from opentelemetry.sdk import metrics, resources, trace
from opentelemetry.sdk.metrics.export import AggregationTemporality
from opentelemetry.sdk.metrics.view import DefaultAggregation
from opentelemetry.sdk.trace import sampling
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator

from pooltrace.telemetry import names
from pooltrace.telemetry.sampling import ALWAYS, Sampling, uniform

_OTLP_SPAN_EXPORTERS = (
    "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    "opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
)
_MOST_WE_PUT_ON_A_SPAN = {"span_attributes": 24, "event_attributes": 12, "events": 10, "links": 10}


class NotStock(Exception):
    """Says why the direct way cannot be taken."""


class TracerParts(NamedTuple):
    sampling: Sampling
    exporters: tuple[Any, ...]
    interval: float
    value_limit: int | None
    event_value_limit: int | None
    resource: Callable[[], resources.Resource]


class MeterParts(NamedTuple):
    readers: tuple[Any, ...]
    exemplars: bool


class FlushRelay(NamedTuple):
    """Lets `force_flush` and `shutdown` on the application's provider reach our own buffer."""

    flush: Callable[[float], bool]
    shutdown: Callable[[], None]


@contextmanager
def _recognising() -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError) as error:
        raise NotStock(f"this SDK's insides are not recognised ({error})") from None


def _require_stock(part: object, expected: type, *methods: str) -> None:
    if type(part) is not expected:
        raise NotStock(f"{type(part).__name__} is not the SDK's own {expected.__name__}")
    _require_unpatched(part, *methods)


def _require_unpatched(part: object, *methods: str) -> None:
    for name in methods:
        function = getattr(part, name)
        function = function.__func__ if type(function) is MethodType else function
        if type(function) is not FunctionType or not function.__globals__["__name__"].startswith(
            ("opentelemetry.sdk.", "opentelemetry.exporter.otlp.")
        ):
            raise NotStock(f"{getattr(part, '__name__', type(part).__name__)}.{name} is patched")


def _bound(sampler: Any) -> int:
    if type(sampler) is sampling.TraceIdRatioBased:
        _require_unpatched(sampler, "should_sample")
        return sampler.bound
    _require_stock(sampler, sampling.StaticSampler, "should_sample")
    return {sampling.Decision.DROP: 0, sampling.Decision.RECORD_AND_SAMPLE: ALWAYS}[sampler._decision]


def sampling_of(sampler: Any) -> Sampling:
    with _recognising():
        if not isinstance(sampler, sampling.ParentBased):
            return uniform(_bound(sampler))
        _require_unpatched(sampler, "should_sample")
        local = _bound(sampler._local_parent_not_sampled), _bound(sampler._local_parent_sampled)
        remote = _bound(sampler._remote_parent_not_sampled), _bound(sampler._remote_parent_sampled)
        return Sampling(_bound(sampler._root), (local, remote))


def value_limits(limits: trace.SpanLimits) -> tuple[int | None, int | None]:
    for name, needed in _MOST_WE_PUT_ON_A_SPAN.items():
        if (limit := getattr(limits, f"max_{name}")) is not None and limit < needed:
            raise NotStock(f"the limit of {limit} {name.replace('_', ' ')} could cut our spans")
    return limits.max_span_attribute_length, limits.max_attribute_length


def require_stock_exporter(exporter: object) -> None:
    if type(exporter).__module__ not in _OTLP_SPAN_EXPORTERS:
        raise NotStock(f"{type(exporter).__name__} is not the OTLP exporter")
    _require_unpatched(exporter, "export")
    _require_unpatched(sys.modules[type(exporter).__module__], "encode_spans")


def tracer_parts(provider: Any, tracer: Any) -> TracerParts:
    with _recognising():
        _require_stock(provider, trace.TracerProvider, "get_tracer")
        _require_stock(tracer, trace.Tracer, "start_span")
        _require_unpatched(trace.Span, "end", "set_attribute", "set_attributes")
        _require_stock(tracer.id_generator, RandomIdGenerator, "generate_span_id", "generate_trace_id")
        _require_stock(tracer.span_processor, trace.SynchronousMultiSpanProcessor, "on_start", "on_end")
        if not getattr(tracer, "_is_enabled", lambda: True)():
            raise NotStock("our scope is disabled")
        exporters, intervals = [], []
        for processor in tracer.span_processor._span_processors:
            _require_stock(processor, BatchSpanProcessor, "on_start", "on_end")
            batcher = getattr(processor, "_batch_processor", processor)
            exporters.append(getattr(batcher, "_exporter", None) or batcher.span_exporter)
            require_stock_exporter(exporters[-1])
            delay = getattr(batcher, "_schedule_delay_millis", None) or batcher.schedule_delay_millis
            intervals.append(delay / 1000)
        if not exporters:
            raise NotStock("the provider has no span processor")
        return TracerParts(
            sampling_of(tracer.sampler),
            tuple(exporters),
            min(intervals),
            *value_limits(tracer._span_limits),
            partial(getattr, tracer, "resource"),
        )


def set_relay(provider: Any, relay: FlushRelay | None) -> None:
    """Ours goes before the processors. It is not one of them, or every span would pay for three calls."""
    holder = provider._active_span_processor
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


def meter_parts(provider: Any, meter: Any) -> MeterParts:
    with _recognising():
        _require_stock(provider, metrics.MeterProvider, "get_meter")
        _require_unpatched(metrics._internal.instrument.Histogram, "record")
        _require_stock(meter, metrics.Meter, "create_histogram")
        if not getattr(meter, "_is_enabled", lambda: True)():
            raise NotStock("our scope is disabled")
        config = provider._sdk_config
        if config.views:
            raise NotStock("the provider has views")
        if type(config.exemplar_filter) is not metrics.AlwaysOffExemplarFilter:
            _require_stock(config.exemplar_filter, metrics.TraceBasedExemplarFilter, "should_sample")
        readers = tuple(provider._measurement_consumer._reader_storages)
        for reader in readers:
            aggregation = reader._instrument_class_aggregation[metrics._internal.instrument._Histogram]
            if not _uses_advised_buckets(aggregation):
                raise NotStock("a reader has its own aggregation for histograms")
        return MeterParts(readers, type(config.exemplar_filter) is metrics.TraceBasedExemplarFilter)


def _uses_advised_buckets(aggregation: Any) -> bool:
    explicit = type(aggregation) is metrics.view.ExplicitBucketHistogramAggregation
    return type(aggregation) is DefaultAggregation or (
        explicit and aggregation._boundaries is None and aggregation._record_min_max
    )


def wants_delta_histograms(reader: Any) -> bool:
    temporality = reader._instrument_class_temporality[metrics._internal.instrument._Histogram]
    return temporality is AggregationTemporality.DELTA


def intercept_collection(reader: Any, intercept: Callable[[Any, Callable[[], Any]], Any]) -> None:
    collect = reader._collect
    reader._set_collect_callback(lambda *args, **kwargs: intercept(reader, partial(collect, *args, **kwargs)))


def _readers_of(provider: Any) -> dict[Any, Any]:
    return getattr(getattr(provider, "_measurement_consumer", None), "_reader_storages", {})


def has_lost_its_threads(provider: Any) -> bool:
    """uWSGI forks without running the hooks with which the SDK restarts its periodic readers."""
    if "uwsgi" not in sys.modules or not os.path.isdir("/proc/self/task"):
        return False
    threads = filter(None, (getattr(reader, "_daemon_thread", None) for reader in _readers_of(provider)))
    return any(not os.path.isdir(f"/proc/self/task/{thread.native_id}") for thread in threads)


def collection_interval(provider: Any) -> float | None:
    """The longest interval at which the provider's readers collect, where they have one."""
    intervals = [getattr(reader, "_export_interval_millis", 0) / 1000 for reader in _readers_of(provider)]
    return max((each for each in intervals if 0 < each < float("inf")), default=None)


def forget_inherited_measurements(provider: Any) -> None:
    """A forked child starts from zero; the SDK would add the parent's counts, or take them off a delta."""
    for storage in _readers_of(provider).values():
        matches = storage._instrument_view_instrument_matches
        for instrument in [each for each in matches if each.instrumentation_scope.name == names.SCOPE]:
            del matches[instrument]


def instance_id_made_here() -> str | None:
    made_here = getattr(resources, "_service_instance_id_pid", None) == os.getpid()
    return getattr(resources, "_service_instance_id", None) if made_here else None


def detect_resource() -> resources.Resource:
    """`Resource.create` starts threads, which fails once Python is exiting. So this avoids it if it can."""
    if os.environ.get("OTEL_EXPERIMENTAL_RESOURCE_DETECTORS", "").strip():
        return resources.Resource.create()
    resource = resources._DEFAULT_RESOURCE
    for name in ("ServiceInstanceIdResourceDetector", "OTELResourceDetector"):
        if detector := getattr(resources, name, None):
            resource = resource.merge(detector().detect())
    if resource.attributes.get(resources.SERVICE_NAME):
        return resource
    unnamed = f"unknown_service:{os.path.basename(sys.executable or 'python')}"
    return resource.merge(resources.Resource({resources.SERVICE_NAME: unnamed}))


def resource_of(provider: Any) -> resources.Resource | None:
    resource = getattr(getattr(provider, "_sdk_config", provider), "resource", None)
    return resource if isinstance(resource, resources.Resource) else None


def sampler_from_environment() -> sampling.Sampler:
    return sampling._get_from_env_or_default()


def exporter_preferences(exporter: Any) -> dict[str, Any]:
    return {
        "preferred_temporality": exporter._preferred_temporality,
        "preferred_aggregation": exporter._preferred_aggregation,
    }
