"""Stand-ins for the exporters in providers of our own. They count losses, and use our sender if they can."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from opentelemetry.sdk.metrics.export import MetricExportResult, MetricsData
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace.export import SpanExportResult

from pooltrace.telemetry.delivery import Delivery
from pooltrace.telemetry.direct.compat import RELEASE_FAULTS, UnsupportedSetup
from pooltrace.telemetry.direct.exporters import endpoint_of
from pooltrace.telemetry.metrics_data import Point, from_points, points_of


class _Wrapper:
    def __init__(self, exporter: Any, delivery: Delivery) -> None:
        self._wrapped = exporter
        self._delivery = delivery
        self._sender = None
        try:
            from pooltrace.telemetry.otlp.sender import Sender

            self._sender = Sender(endpoint_of(exporter, ours=True), delivery)
        except (UnsupportedSetup, *RELEASE_FAULTS):
            pass

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)

    def _deliver(self, data: Any, items: Sequence[Any], encode: Callable[[Any], bytes], count: int) -> bool:
        if self._sender is None:
            return self._delivery.attempt(
                lambda: count * (self._wrapped.export(data).name != "SUCCESS"), count
            )
        try:
            return self._delivery.attempt(partial(self._sender.send, list(items), encode), count)
        finally:
            self._sender.transport.pause()


class SpanExporterWrapper(_Wrapper):
    def export(self, spans: Sequence[Any]) -> SpanExportResult:
        delivered = self._deliver(spans, spans, _span_request, len(spans))
        return SpanExportResult.SUCCESS if delivered else SpanExportResult.FAILURE


class MetricExporterWrapper(_Wrapper):
    def __init__(self, exporter: Any, delivery: Delivery, resource: Callable[[], Resource]) -> None:
        """`resource` takes the place of the provider's, which was fixed when that was made."""
        super().__init__(exporter, delivery)
        self._current_resource = resource

    def export(self, metrics_data: MetricsData, **_options: Any) -> MetricExportResult:
        resource = self._current_resource()
        data = MetricsData([replace(each, resource=resource) for each in metrics_data.resource_metrics])
        delivered = self._deliver(data, points_of(data), _metric_request, 1)
        return MetricExportResult.SUCCESS if delivered else MetricExportResult.FAILURE


def _span_request(spans: Sequence[Any]) -> bytes:
    from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

    return encode_spans(spans).SerializeToString()


def _metric_request(points: list[Point]) -> bytes:
    from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics

    return encode_metrics(from_points(points)).SerializeToString()
