"""Histogram counts that we keep ourselves: `Histogram.record` costs more than all the rest of a phase."""

from bisect import bisect_left
from collections.abc import Iterable
from math import inf

from pooltrace.telemetry.records import Record


class Buckets:
    __slots__ = ("bounds", "counts", "examples", "high", "low", "total")

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self.bounds = bounds
        self.clear()

    def clear(self) -> None:
        self.counts = [0] * (len(self.bounds) + 1)
        self.examples: dict[int, Record] = {}  # The latest sampled record in each bucket.
        self.total: float = 0
        self.low = inf
        self.high = -inf

    def add(self, other: "Buckets") -> None:
        self.counts = [mine + theirs for mine, theirs in zip(self.counts, other.counts, strict=True)]
        self.examples.update(other.examples)
        self.total += other.total
        self.low = min(self.low, other.low)
        self.high = max(self.high, other.high)


def count_records(records: Iterable[Record]) -> None:
    for record in records:
        series = record[0].series
        if series is None:
            continue
        buckets = series.uncollected
        value = record[4]
        index = bisect_left(buckets.bounds, value)
        buckets.counts[index] += 1
        buckets.total += value
        if value > buckets.high:
            buckets.high = value
        if value < buckets.low:
            buckets.low = value
        if record[1].sampled:
            buckets.examples[index] = record
