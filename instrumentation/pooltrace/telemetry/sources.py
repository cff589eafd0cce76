"""Where counters and gauges are read from. They are plain numbers until a reader collects them."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from pooltrace.telemetry.catalogue import Metric
from pooltrace.telemetry.records import Reading, Value


@dataclass
class Sources:
    readers: dict[Metric, Callable[[], Iterable[Reading]]] = field(default_factory=dict)
    # Names of pools that have closed. Their series are reported until they stop changing, and then end.
    ended_pools: Callable[[], Collection[Value]] = tuple
