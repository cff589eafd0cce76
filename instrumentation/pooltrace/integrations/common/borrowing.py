"""Wrappers for a pool's acquire and release, shared by the pools."""

import sys
from collections.abc import Callable
from typing import Any

from pooltrace.faults import guarded
from pooltrace.integrations.common.hooking import Begin, Function, surrounded
from pooltrace.integrations.concurrency import deadlines
from pooltrace.integrations.concurrency.awaiters import awaiter_of
from pooltrace.model.errors import is_cancellation
from pooltrace.model.leases import Lease
from pooltrace.model.pools import Pool, pools
from pooltrace.model.refusals import Outcome, refused
from pooltrace.model.sessions import Session, sessions
from pooltrace.model.sites import call_site
from pooltrace.patching.arguments import is_async


def acquiring(
    original: Function,
    pool_of: Callable[[Any], Pool | None],
    session_of: Callable[[Any], Session],
    outcome_of: Callable[[BaseException], Outcome],
    adapt: Callable[[Begin], Begin] = lambda begin: begin,
) -> Any:
    """`pool_of` takes the library's pool, `session_of` what it handed out, `outcome_of` what it raised.

    `adapt` is for a pool where the arguments say whether a call is a borrow at all.
    """

    def begin(owner: Any) -> Lease | None:
        pool = pools.get(id(owner)) or pool_of(owner)
        if pool is None:
            return None
        lease = Lease(pool, call_site(3))
        if in_task:
            note_task(lease)
        return lease

    def end(lease: Lease, _owner: Any, connection: Any, error: BaseException | None) -> None:
        try:
            if error is None:
                lease.granted(sessions.get(id(connection)) or session_of(connection))
            else:
                acquire_failed(lease, error, outcome_of)
        except BaseException:
            lease.pool.waiting.discard(lease)  # A fault of ours must not leave a waiter on the gauge.
            raise

    in_task = is_async(original)
    return surrounded(original, adapt(begin), end)


def acquire_failed(
    lease: Lease, error: BaseException, outcome_of: Callable[[BaseException], Outcome]
) -> None:
    if is_cancellation(error):
        refused(lease, error, "timeout" if deadlines.has_expired(error, lease.start) else "cancelled")
    else:
        refused(lease, error, outcome_of(error))


def note_task(lease: Lease) -> None:
    try:
        task = sys.modules["asyncio"].current_task()
    except RuntimeError:  # Something other than an asyncio loop drives the coroutine.
        return
    if task is not None:
        if lease.site is None:
            task, lease.site = guarded(awaiter_of, task) or (task, None)
        lease.task = task.get_name()


def end_release(lease: Lease, _owner: Any, _result: Any, error: BaseException | None) -> None:
    """Goes with a `begin` that returns `Lease.begin_release(state)`."""
    lease.end_release(error)
