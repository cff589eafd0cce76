"""Puts a verdict into words: the numbers behind it, whether a bigger pool would help, and what to do."""

from collections import Counter
from collections.abc import Callable, Iterator
from math import ceil
from typing import NamedTuple

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.causes.rules import is_starved
from pooltrace.diagnosis.figures import counted, duration, percent, short_place
from pooltrace.diagnosis.snapshots import History
from pooltrace.diagnosis.totals import PeriodTotals, per, share
from pooltrace.telemetry import catalogue

_QUOTED_IN_FULL = 60


class Explanation(NamedTuple):
    headline: str
    evidence: list[str]
    bigger_pool: str  # Starts with "Yes" or "No".
    advice: str


def explain(cause: str, history: History, totals: PeriodTotals) -> Explanation:
    told = _EXPLAINERS[cause](history, totals)
    evidence = [*_symptoms(cause, history, totals), *told.evidence, *_asides(cause, history, totals)]
    no_pool = not history.pooled and cause != "connection_churn"
    return told._replace(evidence=evidence, bigger_pool="No pool is in use." if no_pool else told.bigger_pool)


def _symptoms(cause: str, history: History, totals: PeriodTotals) -> Iterator[str]:
    if totals.timeouts:
        attempts = counted(max(totals.acquires, totals.timeouts), "acquire")
        yield f"{totals.timeouts:,.0f} of {attempts} gave up without a connection."
    if history.pooled and (cause == "healthy" or share(totals.pool_wait, totals.callers) >= limit.WAIT_SHARE):
        filling = share(totals.waiting_for_connects, totals.pool_wait) >= limit.MOST
        why = ", mostly while it opened connections" if filling else ""
        yield f"Callers waited {duration(totals.pool_wait)} in all for the pool{why}."


def _asides(cause: str, history: History, totals: PeriodTotals) -> Iterator[str]:
    queued = totals.executor_queue
    if cause not in ("thread_queue", "healthy") and queued >= max(limit.LEAST_HARM, totals.callers):
        yield f"Behind this, work queued {duration(queued)} in all for a thread."
    if cause != "leak" and history.leaked:
        (place, _), _ = history.leaked.most_common(1)[0]
        yield f"{counted(history.leaked.total(), 'connection')} never came back; see {short_place(place)}."
    if cause != "cannot_connect" and totals.failed_connects:
        yield f"{counted(totals.failed_connects, 'connect')} failed."
    if cause != "lock_wait" and totals.lock_errors:
        yield f"{counted(totals.lock_errors, 'statement')} ended in a lock timeout or a deadlock."
    if cause not in ("healthy", "event_loop_blocked", "connection_churn") and _is_busy(totals):
        yield (
            f"The process used {percent(totals.cpu, totals.elapsed)} of a core, so these times include "
            "waiting for Python itself."
        )


def _is_busy(totals: PeriodTotals) -> bool:
    return share(totals.cpu, totals.elapsed) >= limit.BUSY_PROCESS


def _top_statement(history: History) -> list[str]:
    worst = sorted(history.statements.items(), key=lambda item: -item[1].seconds)
    return [
        f"Most time went to {' '.join(text.split()) if 0 < len(text) <= _QUOTED_IN_FULL else summary}: "
        f"{counted(usage.count, 'call')}, the longest {duration(usage.longest)}."
        for (summary, text), usage in worst[:1]
        if usage.longest >= limit.SLOW_COMMIT
    ]


def _healthy(history: History, totals: PeriodTotals) -> Explanation:
    evidence = [
        f"{counted(totals.statements, 'statement')} took {duration(totals.database)} in the database."
    ]
    if history.max_size:
        evidence.append(f"At most {history.most_used} of {history.max_size} connections were in use at once.")
    if (
        history.pooled
        and totals.long_idle >= limit.LEAST_HARM
        and share(totals.long_idle, totals.held) >= limit.MOST
    ):
        evidence.append(
            f"Borrowed connections were idle {percent(totals.idle, totals.held)} of the time. "
            "That will matter once callers wait."
        )
    return Explanation("Nothing to fix", evidence, "No need.", "Nothing, at this load.")


def _pool_too_small(history: History, totals: PeriodTotals) -> Explanation:
    hold = per(totals.held, totals.acquires - totals.timeouts)
    wanted = (totals.held + totals.waiting_for_returns + totals.timeouts * hold) / (totals.elapsed or 1)
    size = history.max_size or history.most_used
    target = max(size + 1, min(ceil(wanted), size + history.most_waiting))
    each = " in each process" if history.processes > 1 else ""
    evidence = [
        f"The connections did quick work: {duration(hold)} a borrow, "
        f"{percent(totals.database, totals.held)} of it in the database."
    ]
    if wanted > size:
        evidence.append(
            f"On average {wanted:.1f} callers wanted a connection{each}, and the pool has {size}."
        )
    else:
        evidence.append(f"The load came in bursts that needed more than the pool's {size}{each}.")
    advice = (
        f"Raise the maximum from {size} towards {target}{each}, in steps, while statements stay quick. "
        "The command pooltrace plan checks that the total fits the server."
    )
    for server in history.servers[:1]:
        room = server["max_connections"] - server["reserved_connections"]
        if target * history.processes > room:
            advice += f" This server has room for only {room} connections in all."
    answer = "Yes, if the server has capacity to spare."
    if _is_busy(totals):
        answer = "Not by much: the process is short of CPU. Add processes first."
    elif not totals.probed:
        evidence.append("Short waits for one hot row look the same; POOLTRACE_SERVER_DSN would show them.")
    return Explanation("The pool is too small for this load", evidence, answer, advice)


def _slow_queries(history: History, totals: PeriodTotals) -> Explanation:
    evidence = [
        f"Slow statements ({duration(limit.SLOW_STATEMENT)} or more, or timed out) took "
        f"{percent(totals.slow_execute, totals.held)} of the time on connections.",
        *_top_statement(history),
    ]
    if totals.statement_timeouts:
        evidence.append(f"{counted(totals.statement_timeouts, 'statement')} timed out.")
    if totals.probed:
        locked = percent(totals.probed_lock_wait, totals.database)
        evidence.append(f"The server showed them waiting for locks {locked} of the time.")
    else:
        evidence.append("Locks are not ruled out: set POOLTRACE_SERVER_DSN to ask the server.")
    return Explanation(
        "Statements are slow",
        evidence,
        "No. It would run more slow statements at once.",
        "Run EXPLAIN on the slowest statements. Set a statement timeout, or give them a pool of their own.",
    )


def _lock_wait(history: History, totals: PeriodTotals) -> Explanation:
    evidence = []
    if totals.probed_lock_wait:
        locked = percent(totals.probed_lock_wait, totals.database)
        evidence.append(
            f"The server showed statements waiting for locks for about {locked} of database time."
        )
    if totals.lock_errors:
        evidence.append(f"{counted(totals.lock_errors, 'statement')} ended in a lock timeout or a deadlock.")
    blockers: Counter[str] = Counter()
    for blocker in (each for server in history.servers for each in server["blockers"]):
        site = blocker["site"]
        who = f"the borrow at {short_place(site)}" if site else f"server session {blocker['backend_id']}"
        blockers[who] += blocker["seconds"]
    evidence += [f"They waited most for {who}." for who, _ in blockers.most_common(1)]
    hint = "" if history.servers else " POOLTRACE_SERVER_DSN names the blocker."
    return Explanation(
        "Statements are waiting for locks",
        evidence + _top_statement(history),
        "No. More connections would queue for the same lock.",
        f"Shorten the transaction that holds the lock, and take locks in one order.{hint}",
    )


def _slow_commit(history: History, totals: PeriodTotals) -> Explanation:
    evidence = [
        f"Ending transactions took {percent(totals.commit, totals.held)} of the time on connections.",
        f"{totals.slow_commits:,.0f} of {totals.transactions:,.0f} "
        f"took {duration(limit.SLOW_COMMIT)} or more.",
    ]
    return Explanation(
        "Commits are slow",
        evidence,
        "No. Each commit would take as long.",
        "Check the server's disk, synchronous replicas and deferred triggers. Commit less often, in batches.",
    )


def _slow_read(history: History, totals: PeriodTotals) -> Explanation:
    evidence = [f"Fetching rows took {percent(totals.read, totals.held)} of the time on connections."]
    if totals.slow_reads:
        evidence.append(
            f"{counted(totals.slow_reads, 'result')} took {duration(limit.SLOW_READ)} or more to read, "
            f"with {counted(totals.slow_read_rows / totals.slow_reads, 'row')} on average."
        )
    return Explanation(
        "Results are slow to read",
        evidence + _top_statement(history),
        "No. Each result would take as long.",
        "Fetch fewer rows and columns. A server-side cursor runs its query as you read, so EXPLAIN that too.",
    )


def _held_idle(history: History, totals: PeriodTotals) -> Explanation:
    evidence = [
        f"Connections did nothing for {percent(totals.idle, totals.held)} of the time they were held, "
        f"{percent(totals.idle_in_transaction, totals.idle)} of that inside a transaction."
    ]
    for (place, _), usage in sorted(history.sites.items(), key=lambda item: -item[1].idle)[:1]:
        evidence.append(
            f"{short_place(place)} holds one idle for {duration(per(usage.idle, usage.count))} a borrow."
        )
    answer = "No. It would only hide this, with more idle sessions on the server."
    return Explanation(
        "The application holds connections without using them",
        evidence,
        answer if is_starved(totals) else "No. Nobody waits yet, but open transactions keep their locks.",
        "Commit and give the connection back before slow work, such as a call to another service, and "
        "before borrowing a second one. A connection that is kept for good, as for LISTEN, needs no pool.",
    )


def _leak(history: History, totals: PeriodTotals) -> Explanation:
    evidence = [
        f"{counted(count, 'connection')} borrowed at {short_place(place)} never came back."
        for (place, _), count in history.leaked.most_common(3)
    ]
    leaks = history.counts[catalogue.LEAKS.name]
    if leaks["collected"]:
        evidence.append(f"The garbage collector found {counted(leaks['collected'], 'borrowed connection')}.")
    if leaks["overdue"]:
        evidence.append(f"{counted(leaks['overdue'], 'borrow')} stayed idle past POOLTRACE_LEAK_THRESHOLD.")
    return Explanation(
        "Connections are borrowed and not returned",
        evidence,
        "No. It would only run dry later.",
        "Borrow in a with block, or use try and finally. Look at early returns and errors.",
    )


def _cannot_connect(history: History, totals: PeriodTotals) -> Explanation:
    attempts = totals.connects + totals.failed_connects
    if totals.failed_connects:
        errors = ", ".join(error for error, _ in history.connect_errors.most_common(3))
        evidence = f"{totals.failed_connects:,.0f} of {counted(attempts, 'connect')} failed: {errors}."
    elif totals.connects:
        evidence = f"Opening a connection took {duration(totals.connecting / attempts)} on average."
    else:
        evidence = "No attempt to open a connection was answered in time."
    return Explanation(
        "Connections cannot be opened",
        [evidence],
        "No. The pool cannot open the connections it is already allowed.",
        "Check that the server is up and reachable, the credentials, and the server's connection limit.",
    )


def _connection_churn(history: History, totals: PeriodTotals) -> Explanation:
    evidence = [
        f"{counted(totals.connects, 'connection')} opened for {counted(totals.statements, 'statement')}: "
        f"{duration(totals.connecting)} connecting against {duration(totals.database)} in the database."
    ]
    reasons = history.counts[catalogue.DESTROYED.name].copy()
    del reasons["pool_closed"]
    if reasons:
        evidence.append(
            f"The pool discarded: {', '.join(f'{n:,} {why}' for why, n in reasons.most_common(3))}."
        )
    if totals.failed_checks:
        evidence.append(f"{counted(totals.failed_checks, 'health check')} failed.")
    headline = "Connections are opened again and again"
    if not history.pooled:
        return Explanation(
            headline,
            evidence,
            "No pool is in use, and one would help.",
            "Use a pool, or keep connections open between requests.",
        )
    return Explanation(
        headline,
        evidence,
        "No. It has to keep the connections it has.",
        "Make one pool and keep it. Raise its minimum size and connection lifetime, end transactions before "
        "returning, and find what closes connections.",
    )


def _thread_queue(history: History, totals: PeriodTotals) -> Explanation:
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


def _event_loop_blocked(history: History, totals: PeriodTotals) -> Explanation:
    evidence = [
        f"The event loop was blocked {percent(totals.loop_blocked, totals.loop_watched)} of the time, "
        f"for up to {duration(history.max_loop_lag)} at once.",
        "While it is blocked, answers lie unread, so waits and statements look longer than they are.",
    ]
    return Explanation(
        "The event loop is blocked",
        evidence,
        "No. The loop could not serve more connections.",
        "Move blocking calls and heavy computation to a thread or process. PYTHONASYNCIODEBUG=1 logs them.",
    )


_EXPLAINERS: dict[str, Callable[[History, PeriodTotals], Explanation]] = {
    "healthy": _healthy,
    "pool_too_small": _pool_too_small,
    "slow_queries": _slow_queries,
    "lock_wait": _lock_wait,
    "slow_commit": _slow_commit,
    "slow_read": _slow_read,
    "held_idle": _held_idle,
    "leak": _leak,
    "cannot_connect": _cannot_connect,
    "connection_churn": _connection_churn,
    "thread_queue": _thread_queue,
    "event_loop_blocked": _event_loop_blocked,
}
CAUSES = tuple(_EXPLAINERS)
