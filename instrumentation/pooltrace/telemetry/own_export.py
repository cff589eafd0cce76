"""Export by ourselves, as the standard OTEL_* variables say, for a signal that has no provider."""

import logging
import os
from dataclasses import replace
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from opentelemetry.sdk import metrics, trace
from opentelemetry.sdk.metrics.export import MetricReader, MetricsData
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from pooltrace import settings
from pooltrace.faults import warn_once
from pooltrace.telemetry import exporter_insides, identity, sdk_insides
from pooltrace.telemetry.delivery import Delivery

Signal = Literal["traces", "metrics"]

_DEFAULT_METRIC_INTERVAL = 60.0
_DEFAULT_SPAN_INTERVAL = 5.0
_EXEMPLAR_FILTERS: dict[str, type[metrics.ExemplarFilter]] = {
    "trace_based": metrics.TraceBasedExemplarFilter,
    "always_on": metrics.AlwaysOnExemplarFilter,
    "always_off": metrics.AlwaysOffExemplarFilter,
}
_OTLP_BY_ENTRY_POINT = {"otlp": None, "otlp_proto_http": "http", "otlp_proto_grpc": "grpc"}


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _otlp_variable(signal: Signal, name: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_{signal.upper()}_{name}") or _variable(f"OTEL_EXPORTER_OTLP_{name}")


def _seconds(name: str, default: float) -> float:
    try:
        if (milliseconds := float(_variable(name) or default * 1000)) > 0:
            return milliseconds / 1000
    except ValueError:
        pass
    warn_once("pooltrace uses the default for %s: expected a positive number of milliseconds", name)
    return default


def exporter_names(signal: Signal) -> list[str]:
    if _variable("OTEL_SDK_DISABLED").lower() == "true":
        return []
    # `pooltrace run` contacts no backend unless one is named.
    unasked = settings.current.report_dir and not _otlp_variable(signal, "ENDPOINT")
    listed = _variable(f"OTEL_{signal.upper()}_EXPORTER").lower() or ("none" if unasked else "otlp")
    return [name for name in map(str.strip, listed.split(",")) if name not in ("none", "")]


def protocol(signal: Signal) -> str:
    """Either "grpc" or "http"."""
    typed = _otlp_variable(signal, "PROTOCOL").lower()
    if typed in ("grpc", "http", "http/protobuf"):
        return typed[:4]
    if typed:
        warn_once("pooltrace ignores the OTLP protocol %r: expected grpc or http/protobuf", typed)
    endpoint = _otlp_variable(signal, "ENDPOINT")
    address = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}").netloc
    return "grpc" if address.endswith(":4317") else "http"


def make_exporters(signal: Signal) -> list[Any]:
    exporters = []
    header_parser = logging.getLogger("opentelemetry.util.re")
    header_parser.addFilter(_hide_bad_header)
    for name in exporter_names(signal):
        try:
            exporters.append(_exporter_class(signal, name)())
        except Exception as error:
            # The message could quote a header, and so a credential.
            warn_once("pooltrace cannot make the %s exporter %r: %s", signal, name, type(error).__name__)
    header_parser.removeFilter(_hide_bad_header)
    return exporters


def _hide_bad_header(_record: logging.LogRecord) -> bool:
    """The SDK would log it whole, with its token."""
    warn_once("pooltrace ignores a part of OTEL_EXPORTER_OTLP_HEADERS: expected name=value,name=value")
    return False


def import_otlp_exporters() -> None:
    """Ahead of the first use, unless gevent or eventlet may yet patch `ssl`, which would break `requests`."""
    if find_spec("gevent") or find_spec("eventlet"):
        return
    for signal in get_args(Signal):
        for name in _OTLP_BY_ENTRY_POINT.keys() & exporter_names(signal):
            if ".http." in _exporter_class(signal, name).__module__:
                import_module("requests" if find_spec("requests") else "urllib3")


def _exporter_class(signal: Signal, name: str) -> Any:
    if name not in _OTLP_BY_ENTRY_POINT:
        return entry_points(group=f"opentelemetry_{signal}_exporter")[name].load()
    transport = _OTLP_BY_ENTRY_POINT[name] or protocol(signal)
    module, kind = ("trace", "Span") if signal == "traces" else ("metric", "Metric")
    package = import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{module}_exporter")
    return getattr(package, f"OTLP{kind}Exporter")


# Where the application has a provider for the other signal, ours goes under the same service.
other_provider: Any = None


@cache
def _detected_resource(_pid: int) -> Resource:
    return sdk_insides.detect_resource()


def resource() -> Resource:
    found = sdk_insides.resource_of(other_provider) or _detected_resource(os.getpid())
    return identity.for_this_process(found)


def tracer_parts(exporters: list[Any]) -> sdk_insides.TracerParts:
    for exporter in exporters:
        sdk_insides.require_stock_exporter(exporter)
    resource()  # Detectors may start threads, which Python refuses once it is exiting.
    return sdk_insides.TracerParts(
        sdk_insides.sampling_of(sdk_insides.sampler_from_environment()),
        tuple(exporters),
        _seconds("OTEL_BSP_SCHEDULE_DELAY", _DEFAULT_SPAN_INTERVAL),
        *sdk_insides.value_limits(span_limits()),
        resource,
    )


def span_limits() -> trace.SpanLimits:
    try:
        return trace.SpanLimits()
    except ValueError as error:
        warn_once("pooltrace sets no span limits: %s", str(error))
        return trace.SpanLimits(*[trace.SpanLimits.UNSET] * 8)


def tracer_provider(exporters: list[Any]) -> trace.TracerProvider:
    provider = trace.TracerProvider(resource=resource(), shutdown_on_exit=False, span_limits=span_limits())
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    return provider


class _Reader(MetricReader):
    """Collects when told to. The SDK's periodic reader can hold up an exit for half a minute."""

    def __init__(self, exporter: Any) -> None:
        super().__init__(**sdk_insides.exporter_preferences(exporter))
        if type(exporter).__module__.startswith("opentelemetry.exporter.otlp."):
            exporter = exporter_insides.quiet_copy(exporter)
        self._exporter = exporter
        self._delivery = Delivery("metrics")

    def _receive_metrics(self, metrics_data: MetricsData, timeout_millis: float = 0, **kwargs: Any) -> None:
        data = MetricsData([replace(each, resource=resource()) for each in metrics_data.resource_metrics])
        self._delivery.attempt(self._exporter.export, data, 1)

    def shutdown(self, timeout_millis: float = 0, **kwargs: Any) -> None:
        pass


def meter_provider(exporters: list[Any]) -> metrics.MeterProvider:
    readers = [each if isinstance(each, MetricReader) else _Reader(each) for each in exporters]
    typed = _variable("OTEL_METRICS_EXEMPLAR_FILTER").lower() or "trace_based"
    if typed not in _EXEMPLAR_FILTERS:
        warn_once(
            "pooltrace uses the default for OTEL_METRICS_EXEMPLAR_FILTER: expected one of %s",
            ", ".join(_EXEMPLAR_FILTERS),
        )
    exemplars = _EXEMPLAR_FILTERS.get(typed, metrics.TraceBasedExemplarFilter)()
    return metrics.MeterProvider(readers, resource(), exemplars, shutdown_on_exit=False)


def metric_interval() -> float:
    return _seconds("OTEL_METRIC_EXPORT_INTERVAL", _DEFAULT_METRIC_INTERVAL)
