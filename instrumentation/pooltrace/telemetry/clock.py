"""Phases are timed on the monotonic clock, and placed on the wall clock only when they are exported."""

from pooltrace.runtime.realtime import time

now = time.perf_counter

_STEP_NS = 1_000_000


def _measure_offset() -> int:
    # A thread switch between the two readings can only make the difference larger.
    return min(-time.perf_counter_ns() + time.time_ns() for _ in range(3))


offset_ns = _measure_offset()


def follow_wall_clock() -> None:
    """Adopt a step of the wall clock. Jitter is ignored, so that related spans stay aligned."""
    global offset_ns
    if abs((measured := _measure_offset()) - offset_ns) > _STEP_NS:
        offset_ns = measured


def wall_ns(moment: float) -> int:
    return int(moment * 1e9) + offset_ns
