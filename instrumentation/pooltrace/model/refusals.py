"""An acquire that failed: why, and who held the pool."""

import heapq
import threading
from typing import Literal

from pooltrace.model import leaks, notices
from pooltrace.model.activities import ACTIVITIES, STATES, UNCOUNTED
from pooltrace.model.connects import note_refusal
from pooltrace.model.errors import type_name
from pooltrace.model.leases import Lease
from pooltrace.model.pools import Pool
from pooltrace.model.targets import exportable
from pooltrace.telemetry import catalogue, names
from pooltrace.telemetry.instance import pipeline as outlet
from pooltrace.telemetry.records import Value

REASONS = ("cannot_connect", "unhealthy", "leaked", "exhausted", "rejected", "cancelled", "closed")
MAX_HOLDERS = 10

# How the pool's answer reads: it or the caller's deadline ran out of time; it refused to queue; it is
# closed; the caller was cancelled; or something that it ran for the caller raised.
Outcome = Literal["timeout", "rejected", "closed", "cancelled", "error"]


def refused(lease: Lease, error: BaseException, outcome: Outcome) -> None:
    pool, account = lease.pool, lease.pool.account
    pending = len(pool.waiting)
    end = lease.stop_waiting()
    note_refusal(pool)
    limits = pool.limits()
    max_size = limits and limits.max_size
    reason = _reason(lease, outcome, end, max_size)
    account.count(catalogue.ACQUIRE_FAILURES, reason)
    attributes: dict[str, Value] = {
        names.ERROR_TYPE: type_name(error),
        names.ACQUIRE_FAILURE: reason,
        names.POOL_USED: len(pool.leases),
        names.POOL_PENDING: pending,
        **({names.POOL_IDLE: limits.idle} if limits else {}),
        **({names.POOL_MAX: max_size} if max_size else {}),
        **(lease.site.attributes if lease.site else {}),
    }
    if outcome in ("timeout", "rejected"):
        account.count(catalogue.TIMEOUTS)
        attributes[names.ERROR_KIND] = "pool_acquire_timeout"
    elif outcome == "cancelled":
        attributes[names.ERROR_KIND] = "cancelled"
    if kind := attributes.get(names.ERROR_KIND):
        account.count(catalogue.ERRORS, str(kind))
    if reason == "cannot_connect" and pool.last_connect_failure:
        attributes[names.LAST_CONNECT_ERROR] = pool.last_connect_failure.type

    oldest = heapq.nsmallest(
        MAX_HOLDERS, [*pool.leases.copy(), *pool.lost.copy()], key=lambda each: each.granted_at
    )
    holders = [_describe(each, end) for each in oldest]
    shape = pool.acquire_shape.variant(
        attributes,
        shortest=0.0,
        events=[(names.HOLDER_EVENT, holder) for holder in holders],
        links=[each.place for each in oldest if each.place.trace_id],
    )
    lease.report_acquire(shape, lease.parent, end)
    outlet.work_off()
    pool.leave_if_done()
    if reason not in ("cancelled", "closed") and notices.is_due(account):
        notices.post(account, _warning(lease, end, attributes, list(zip(oldest, holders, strict=True))))


def _reason(lease: Lease, outcome: Outcome, end: float, max_size: int | None) -> str:
    pool = lease.pool
    if outcome in ("rejected", "closed", "cancelled"):
        return outcome
    if outcome == "error":
        return "unhealthy" if lease.failed_checks and not pool.last_connect_failure else "cannot_connect"
    has_room = max_size is None or len(pool.leases) + len(pool.lost) < max_size
    if has_room and (pool.last_connect_failure or _connect_hung(lease, end)):
        return "cannot_connect"
    if lease.failed_checks:
        return "unhealthy"
    leaks.find_overdue(pool)
    leaked = sum(pool.leases.copy().values()) + len(pool.lost)
    return "leaked" if leaked and 2 * leaked >= (max_size or len(pool.leases)) else "exhausted"


def _connect_hung(lease: Lease, end: float) -> bool:
    """A server that never answers gives no error: one connect just lasts for most of the wait."""
    halfway = (lease.start + end) / 2
    return any(connect.since < halfway for connect in lease.pool.connecting.copy())


def _describe(lease: Lease, moment: float) -> dict[str, Value]:
    session = lease.session
    thread = next((each.name for each in threading.enumerate() if each.ident == lease.thread), None)
    known: dict[str, Value | None] = {
        **(lease.site.attributes if lease.site else {}),
        names.HOLDER_AGE: max(0.0, moment - lease.granted_at),
        names.HOLDER_ACTIVITY: _activity(lease.pool, lease),
        names.HOLDER_TRANSACTION: STATES[session.state],
        names.QUERY_SUMMARY: (session.last_statement and session.last_statement.summary) or None,
        names.BACKEND_ID: session.backend_id,
        names.HOLDER_BLOCKED_BY: session.blocked_by[0] if session.blocked_by and session.calls else None,
        names.THREAD_NAME: exportable(thread or f"ended thread {lease.thread}"),
        names.HOLDER_TASK: lease.task and exportable(lease.task),
        names.HOLDER_TRACE_ID: f"{lease.place.trace_id:032x}" if lease.place.trace_id else None,
    }
    return {name: value for name, value in known.items() if value is not None}


def _activity(pool: Pool, lease: Lease) -> str:
    activity = lease.session.activity
    if activity != UNCOUNTED:
        return ACTIVITIES[activity]
    return "collected" if lease in pool.lost.copy() else "release"


def _warning(
    lease: Lease, end: float, attributes: dict[str, Value], holders: list[tuple[Lease, dict[str, Value]]]
) -> str:
    cause = attributes.get(names.LAST_CONNECT_ERROR)
    lines = [
        f"no connection from pool {lease.pool.name!r} after {end - lease.start:.2f} s: "
        f"{attributes[names.ACQUIRE_FAILURE]}{f' ({cause})' if cause else ''}; "
        f"{attributes[names.POOL_USED]} of {attributes.get(names.POOL_MAX, 'unlimited')} used, "
        f"{attributes[names.POOL_PENDING]} waiting"
    ]
    for holder, about in holders:
        trace_id = about.get(names.HOLDER_TRACE_ID)
        blocker = about.get(names.HOLDER_BLOCKED_BY)
        lines.append(
            f"  held {about[names.HOLDER_AGE]:.2f} s by {notices.place_of(holder.site)} "
            f"in {about.get(names.HOLDER_TASK, about[names.THREAD_NAME])!r}: {about[names.HOLDER_ACTIVITY]}, "
            f"last statement {about.get(names.QUERY_SUMMARY)!r}"
            f"{f', blocked by backend {blocker}' if blocker else ''}"
            f"{f', trace {trace_id}' if trace_id else ''}"
        )
    return "\n".join(lines)
