"""Pool sizing by Little's law. Exact fractions, so that rounding never adds a connection or fails a fit."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

DEFAULT_HEADROOM = Fraction(5, 4)


def exact(number: float) -> Fraction:
    """The decimal that was written, not the binary float nearest to it."""
    return Fraction(str(number))


@dataclass(frozen=True)
class Load:
    """`rate` is borrows a second over all instances; `hold` is the mean seconds from borrow to return."""

    rate: Fraction
    hold: Fraction
    instances: int = 1
    headroom: Fraction = DEFAULT_HEADROOM

    @property
    def busy(self) -> Fraction:
        """Connections in use, on average."""
        return self.rate * self.hold

    @property
    def needed(self) -> Fraction:
        return self.busy * self.headroom

    @property
    def needed_per_instance(self) -> int:
        return max(1, math.ceil(self.needed / self.instances))

    def utilisation(self, pool_max: int) -> Fraction:
        """Above 1, borrowers arrive faster than connections come back, and the queue grows without bound."""
        return self.busy / (self.instances * pool_max)


@dataclass(frozen=True)
class ServerBudget:
    """A server's connections, shared between the pools of `instances` at full scale."""

    max_connections: int
    reserved: int
    instances: int

    @property
    def available(self) -> int:
        return self.max_connections - self.reserved

    @property
    def largest_pool(self) -> int:
        return self.available // self.instances

    def demand(self, pool_max: int) -> int:
        return self.instances * pool_max

    def fits(self, pool_max: int) -> bool:
        return self.demand(pool_max) <= self.available


def time_to_spare(deadline: Fraction, timeouts: Iterable[Fraction]) -> Fraction:
    """What is left of a request's deadline when every phase runs to its timeout; negative if it overruns."""
    return deadline - sum(timeouts)
