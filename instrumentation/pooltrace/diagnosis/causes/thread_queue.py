"""Work waits for an executor's thread before it ever asks for a connection."""

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.causes.common import Case, Explanation, Finding
from pooltrace.diagnosis.figures import percent
from pooltrace.diagnosis.history import History
from pooltrace.diagnosis.totals import PeriodTotals, per, share

NAME = "thread_queue"


def find(case: Case) -> Finding | None:
    totals = case.totals
    queued = totals.executor_queue
    if (
        queued >= case.least_harm
        and share(queued, queued + totals.callers) >= limit.QUEUE_SHARE
        and per(queued, totals.acquires or totals.statements) >= limit.MEAN_QUEUE
    ):
        return case.finding(NAME)
    return None


def explain(history: History, totals: PeriodTotals) -> Explanation:
    queued = totals.executor_queue
    evidence = [f"Work spent {percent(queued, queued + totals.callers)} of its time waiting for a thread."]
    if history.max_size:
        evidence.append(f"The pool kept up, with at most {history.most_used} of {history.max_size} in use.")
    return Explanation(
        "Work queues for a thread before it reaches the database",
        evidence,
        "Not by itself. The queue is in front of the pool.",
        "Add threads, with a connection for each, or move other slow work off them. For a batch that is "
        "submitted all at once, a queue is normal.",
    )
