"""Puts a verdict into words: the numbers behind it, whether a bigger pool would help, and what to do."""

from collections.abc import Callable, Iterator

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.causes import (
    cannot_connect,
    connection_churn,
    event_loop_blocked,
    healthy,
    held_idle,
    leak,
    lock_wait,
    pool_too_small,
    slow_commit,
    slow_queries,
    slow_read,
    thread_queue,
)
from pooltrace.diagnosis.causes.common import Explanation, is_busy
from pooltrace.diagnosis.figures import counted, duration, percent, short_place
from pooltrace.diagnosis.history import History
from pooltrace.diagnosis.totals import PeriodTotals, share

_EXPLAINERS: dict[str, Callable[[History, PeriodTotals], Explanation]] = {
    healthy.NAME: healthy.explain,
    pool_too_small.NAME: pool_too_small.explain,
    slow_queries.NAME: slow_queries.explain,
    lock_wait.NAME: lock_wait.explain,
    slow_commit.NAME: slow_commit.explain,
    slow_read.NAME: slow_read.explain,
    held_idle.NAME: held_idle.explain,
    leak.NAME: leak.explain,
    cannot_connect.NAME: cannot_connect.explain,
    connection_churn.NAME: connection_churn.explain,
    thread_queue.NAME: thread_queue.explain,
    event_loop_blocked.NAME: event_loop_blocked.explain,
}
CAUSES = tuple(_EXPLAINERS)


def explain(cause: str, history: History, totals: PeriodTotals) -> Explanation:
    """The cause's own explanation, with the evidence that goes with any cause around it."""
    told = _EXPLAINERS[cause](history, totals)
    evidence = [*_symptoms(cause, history, totals), *told.evidence, *_asides(cause, history, totals)]
    no_pool = not history.pooled and cause != connection_churn.NAME
    return told._replace(evidence=evidence, bigger_pool="No pool is in use." if no_pool else told.bigger_pool)


def _symptoms(cause: str, history: History, totals: PeriodTotals) -> Iterator[str]:
    if totals.timeouts:
        attempts = counted(max(totals.acquires, totals.timeouts), "acquire")
        yield f"{totals.timeouts:,.0f} of {attempts} gave up without a connection."
    if history.pooled and (
        cause == healthy.NAME or share(totals.pool_wait, totals.callers) >= limit.WAIT_SHARE
    ):
        filling = share(totals.waiting_for_connects, totals.pool_wait) >= limit.MOST
        why = ", mostly while it opened connections" if filling else ""
        yield f"Callers waited {duration(totals.pool_wait)} in all for the pool{why}."


def _asides(cause: str, history: History, totals: PeriodTotals) -> Iterator[str]:
    """Other trouble that the reader should know of, though it is not the cause."""
    queued = totals.executor_queue
    if cause not in (thread_queue.NAME, healthy.NAME) and queued >= max(limit.LEAST_HARM, totals.callers):
        yield f"Behind this, work queued {duration(queued)} in all for a thread."
    if cause != leak.NAME and history.leaked:
        (place, _), _ = history.leaked.most_common(1)[0]
        yield f"{counted(history.leaked.total(), 'connection')} never came back; see {short_place(place)}."
    if cause != cannot_connect.NAME and totals.failed_connects:
        yield f"{counted(totals.failed_connects, 'connect')} failed."
    if cause != lock_wait.NAME and totals.lock_errors:
        yield f"{counted(totals.lock_errors, 'statement')} ended in a lock timeout or a deadlock."
    if cause not in (healthy.NAME, event_loop_blocked.NAME, connection_churn.NAME) and is_busy(totals):
        yield (
            f"The process used {percent(totals.cpu, totals.elapsed)} of a core, so these times include "
            "waiting for Python itself."
        )
