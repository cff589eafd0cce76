"""Bounds for a duration that hold on a busy machine: what the test staged, and what it measured itself."""

from time import perf_counter

_ROUNDING = 1e-6


def lasted(seconds, staged, at_most):
    """A timer can fire a little early, so the staged time has some slack. The measured time has none."""
    return staged * 0.95 <= seconds <= at_most + _ROUNDING


class Stopwatch:
    """Adds up the time in its `with` blocks."""

    def __init__(self):
        self.seconds = 0.0

    def __enter__(self):
        self._entered = perf_counter()
        return self

    def __exit__(self, *_):
        self.seconds += perf_counter() - self._entered
