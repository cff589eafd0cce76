"""What the backends may ask of the pipeline that feeds them."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import NamedTuple

from pooltrace.runtime import faults
from pooltrace.telemetry import catalogue, names
from pooltrace.telemetry.catalogue import Metric
from pooltrace.telemetry.records import Reading
from pooltrace.telemetry.series import SeriesRegistry
from pooltrace.telemetry.sources import Sources


class Upstream(NamedTuple):
    sources: Sources
    series: SeriesRegistry
    dropped: dict[str, int]  # By signal.
    settled: Callable[[], AbstractContextManager[object]]  # Inside it, every record so far has been counted.
    catch_up: Callable[[], None]
    flush_spans: Callable[[float], bool]
    shut_down_spans: Callable[[], None]

    def read(self, metric: Metric) -> Iterable[Reading]:
        if metric is catalogue.AGENT_ERRORS:
            return [({}, faults.count)]
        if metric is catalogue.AGENT_DROPPED:
            return [({names.SIGNAL: signal}, lost) for signal, lost in self.dropped.items()]
        return self.sources.readers.get(metric, tuple)()
