"""The order in which the rules are tried. The first that finds something names the cause.

Waiting is only ever a symptom. So the rules first look for what took the pool's connections away or
distorted the clock, then at what the connections were doing, and blame the pool's size last.
"""

from collections.abc import Callable

from pooltrace.diagnosis.causes import (
    cannot_connect,
    connection_churn,
    event_loop_blocked,
    held_idle,
    leak,
    lock_wait,
    pool_too_small,
    slow_queries,
    slow_work,
    thread_queue,
)
from pooltrace.diagnosis.causes.common import Case, Finding
from pooltrace.diagnosis.history import PoolFacts
from pooltrace.diagnosis.totals import PeriodTotals

Rule = Callable[[Case], Finding | None]

_FIRST: tuple[Rule, ...] = (
    cannot_connect.find,
    leak.find,
    event_loop_blocked.find,
)
_IF_STARVED: tuple[Rule, ...] = (
    connection_churn.find_failed_checks,
    slow_work.find_wasted_holds,
    leak.find_lost_slots,
    connection_churn.find_costly_reconnects,
    pool_too_small.find,
)
_IF_NOT_STARVED: tuple[Rule, ...] = (
    lock_wait.find_errors,
    slow_queries.find_timeouts,
    slow_work.find_slow_database,
    held_idle.find_idle_transactions,
    connection_churn.find,
    thread_queue.find,
)


def judge(totals: PeriodTotals, facts: PoolFacts, at_any_size: bool = False) -> Finding | None:
    """The root cause in one period, or None if it was healthy. `Case` explains `at_any_size`."""
    case = Case(totals, facts, at_any_size)
    for rule in _FIRST + (_IF_STARVED if case.starved else _IF_NOT_STARVED):
        if finding := rule(case):
            return finding
    return None
