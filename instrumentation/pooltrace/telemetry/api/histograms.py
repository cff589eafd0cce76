"""Histograms through `Meter`, called on the caller's thread."""

from opentelemetry.metrics import Meter

from pooltrace.telemetry import catalogue
from pooltrace.telemetry.records import Record


class ApiHistograms:
    def __init__(self, meter: Meter) -> None:
        self._instruments = {
            metric.name: meter.create_histogram(
                metric.name,
                metric.unit,
                metric.description,
                explicit_bucket_boundaries_advisory=metric.bounds,
            )
            for metric in catalogue.METRICS
            if metric.kind == "histogram"
        }

    def record(self, record: Record) -> None:
        if (series := record.template.series) is not None:
            self._instruments[series.metric.name].record(
                record.value, series.attributes, record.parent.as_context()
            )
