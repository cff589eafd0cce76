"""Everything that is known of one pool over a run, joined from all of its processes."""

from typing import NamedTuple


class PoolFacts(NamedTuple):
    """What the rules need to know of a pool, beside a period's totals."""

    pooled: bool
    leaked_share: float = 0.0  # The share of its slots that leaked, in the process that lost most.
    leaked_idle_share: float = 0.0  # The share of its long idle time in borrows that never came back.
    max_loop_lag: float = 0.0
