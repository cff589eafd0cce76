"""The SDK's own samplers, reduced to what they all are: a bound on the low bits of the trace id."""

from typing import NamedTuple

ID_MASK = (1 << 64) - 1
ALWAYS = 1 << 64


class Sampling(NamedTuple):
    root: int
    by_parent: tuple[tuple[int, int], tuple[int, int]]  # Indexed by [parent is remote][parent is sampled].


def uniform(bound: int) -> Sampling:
    return Sampling(bound, ((bound, bound), (bound, bound)))


NEVER = uniform(0)
