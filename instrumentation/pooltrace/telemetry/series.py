"""The histogram series that a pipeline knows, of which there is a bounded number."""

from pooltrace.telemetry import names
from pooltrace.telemetry.buckets import Buckets
from pooltrace.telemetry.catalogue import Metric
from pooltrace.telemetry.records import Attributes, Series, Value

MAX_SERIES = 2000

_KEPT_PAST_THE_LIMIT = (names.POOL_NAME, names.SYSTEM, names.ERROR_TYPE)

SeriesKey = tuple[str, tuple[tuple[str, Value], ...]]


class SeriesRegistry:
    def __init__(self) -> None:
        self._series: dict[SeriesKey, Series] = {}

    def series_for(self, metric: Metric, attributes: Attributes) -> Series:
        """The one series with these attributes. Past the limit, new query summaries share a series."""
        known = self._series
        key = (metric.name, tuple(attributes.items()))
        if key not in known and len(known) >= MAX_SERIES and names.SYSTEM in attributes:
            kept = {name: attributes[name] for name in _KEPT_PAST_THE_LIMIT if name in attributes}
            attributes = {**kept, names.QUERY_SUMMARY: names.OVERFLOW}
            key = (metric.name, tuple(attributes.items()))
        return known.get(key) or known.setdefault(key, Series(metric, attributes, Buckets(metric.bounds)))

    def snapshot(self) -> dict[SeriesKey, Series]:
        return self._series.copy()

    def clear(self) -> None:
        self._series.clear()
