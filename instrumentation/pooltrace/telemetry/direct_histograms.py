"""Adds our own bucket counts to what each of a provider's readers collects.

The reader, its exporter and its temporality stay the application's, so nothing of theirs is bypassed.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from opentelemetry.sdk.metrics import Exemplar
from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from pooltrace import __version__
from pooltrace.faults import guarded
from pooltrace.realtime import time
from pooltrace.telemetry import identity, names, sdk_insides, sources
from pooltrace.telemetry.buckets import Buckets, all_series
from pooltrace.telemetry.catalogue import Metric
from pooltrace.telemetry.clock import wall_ns
from pooltrace.telemetry.records import Series

_SCOPE = InstrumentationScope(names.SCOPE, __version__, names.SCHEMA_URL)


class _Tally:
    """One series as one reader sees it."""

    def __init__(self, series: Series, start_ns: int) -> None:
        self.series = series
        self.buckets = Buckets(series.metric.bounds)
        self.start_ns = start_ns
        self.changed = False


class _ReaderView:
    def __init__(self, delta: bool) -> None:
        self.delta = delta
        self.tallies: dict[int, _Tally] = {}
        self.collected_ns = time.time_ns()

    def take(self, series: Series) -> None:
        if id(series) not in self.tallies:
            self.tallies[id(series)] = _Tally(series, self.collected_ns)
        tally = self.tallies[id(series)]
        tally.buckets.add(series.uncollected)
        tally.changed = True

    def collect(self, exemplars: bool) -> list[sdk.Metric]:
        self.collected_ns = time.time_ns()
        ended = sources.ended_pools()
        points: dict[Metric, list[sdk.HistogramDataPoint]] = {}
        for tally in self.tallies.values():
            if tally.changed or tally.series.attributes[names.POOL_NAME] not in ended:
                points.setdefault(tally.series.metric, []).append(self._point(tally, exemplars))
            tally.changed = False
            tally.buckets.examples.clear()
        if self.delta:
            self.tallies.clear()
        kinds = sdk.AggregationTemporality
        temporality = kinds.DELTA if self.delta else kinds.CUMULATIVE
        return [
            sdk.Metric(metric.name, metric.description, metric.unit, sdk.Histogram(data, temporality))
            for metric, data in points.items()
        ]

    def _point(self, tally: _Tally, exemplars: bool) -> sdk.HistogramDataPoint:
        buckets = tally.buckets
        return sdk.HistogramDataPoint(
            attributes=dict(tally.series.attributes),
            start_time_unix_nano=tally.start_ns,
            time_unix_nano=self.collected_ns,
            count=sum(buckets.counts),
            sum=buckets.total,
            bucket_counts=tuple(buckets.counts),
            explicit_bounds=buckets.bounds,
            min=buckets.low,
            max=buckets.high,
            exemplars=[
                Exemplar({}, value, wall_ns(end), parent.own_id or parent.span_id, parent.trace_id)
                for _, (_, parent, _, end, value, _, _) in sorted(buckets.examples.items())
                if exemplars
            ],
        )


class DirectHistograms:
    def __init__(
        self, observables: sources.Observables, settled: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self._observables = observables
        self._settled = settled
        self._views: dict[Any, _ReaderView] = {}
        self._exemplars = True

    def attach(self, parts: sdk_insides.MeterParts) -> None:
        """Join the readers that we have not joined yet."""
        self._exemplars = parts.exemplars
        for reader in parts.readers:
            if reader not in self._views:
                self._views[reader] = _ReaderView(sdk_insides.wants_delta_histograms(reader))
                sdk_insides.intercept_collection(reader, self._collect)

    def start_afresh(self) -> None:
        self._views = {reader: _ReaderView(view.delta) for reader, view in self._views.items()}

    def _collect(self, reader: Any, collect: Callable[[], sdk.MetricsData | None]) -> sdk.MetricsData | None:
        self._observables.collecting_for = reader
        ours = guarded(self._histograms_for, reader) if self._observables.active else None
        collected = collect()
        if ours is None or collected is None:
            return collected
        return guarded(_merged, collected, ours) or collected

    def _histograms_for(self, reader: Any) -> list[sdk.Metric]:
        with self._settled():
            for series in all_series():
                if any(series.uncollected.counts):
                    for view in self._views.values():
                        view.take(series)
                    series.uncollected.clear()
            return self._views[reader].collect(self._exemplars)


def _merged(collected: sdk.MetricsData, histograms: list[sdk.Metric]) -> sdk.MetricsData:
    (whole,) = collected.resource_metrics
    theirs = [scoped for scoped in whole.scope_metrics if scoped.scope.name != names.SCOPE]
    observed = [
        m for scoped in whole.scope_metrics if scoped.scope.name == names.SCOPE for m in scoped.metrics
    ]
    ours = sdk.ScopeMetrics(_SCOPE, observed + histograms, names.SCHEMA_URL)
    resource = identity.for_this_process(whole.resource)
    if resource is whole.resource:
        return sdk.MetricsData([replace(whole, scope_metrics=[*theirs, ours])])
    untouched = [replace(whole, scope_metrics=theirs)] if theirs else []
    return sdk.MetricsData([*untouched, replace(whole, resource=resource, scope_metrics=[ours])])
