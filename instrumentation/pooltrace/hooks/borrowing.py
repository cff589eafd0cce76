"""Wrappers for a pool's acquire and release, shared by the pools."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from pooltrace.hooks import deadlines
from pooltrace.hooks.patching import Function, surrounded
from pooltrace.model.errors import is_cancellation
from pooltrace.model.leases import Lease
from pooltrace.model.pools import Pool
from pooltrace.model.refusals import Outcome, refused
from pooltrace.model.sessions import Session
from pooltrace.model.sites import Site, call_site


def acquiring(
    original: Function,
    pool_of: Callable[[Any], Pool | None],
    session_of: Callable[[Any], Session],
    outcome_of: Callable[[BaseException], Outcome],
) -> Any:
    """`pool_of` takes the library's pool, `session_of` what it handed out, `outcome_of` what it raised."""

    def begin(owner: Any, _args: Any, _kwargs: Any) -> Lease | None:
        pool = pool_of(owner)
        return None if pool is None else Lease(pool, call_site())

    def begin_in_task(owner: Any, _args: Any, _kwargs: Any, site: Site | None = None) -> Lease | None:
        pool = pool_of(owner)
        return None if pool is None else Lease(pool, site, current_task_name())

    def end(lease: Lease, _owner: Any, connection: Any, error: BaseException | None) -> None:
        try:
            if error is None:
                lease.granted(session_of(connection))
            elif is_cancellation(error):
                refused(lease, error, "timeout" if deadlines.has_expired(error) else "cancelled")
            else:
                refused(lease, error, outcome_of(error))
        except BaseException:
            lease.pool.waiting.discard(lease)  # A fault of ours must not leave a waiter on the gauge.
            raise

    if inspect.iscoroutinefunction(original):
        deadlines.install()
        # `wait_for` and `gather` await it in a new task, whose stack holds no line of the application.
        return surrounded(original, begin_in_task, end, at_call=call_site)
    return surrounded(original, begin, end)


def current_task_name() -> str | None:
    task = sys.modules["asyncio"].current_task()
    return None if task is None else str(task.get_name())


def releasing(original: Function, lease_of: Callable[[Any, Any, Any], tuple[Lease | None, int]]) -> Any:
    """`lease_of` takes the pool, arguments and keywords, and gives the lease and its connection's state."""

    def begin(owner: Any, args: Any, kwargs: Any) -> Any:
        lease, state = lease_of(owner, args, kwargs)
        return None if lease is None else (lease, lease.begin_release(state))

    def end(begun: Any, _owner: Any, _result: Any, error: BaseException | None) -> None:
        begun[0].end_release(begun[1], error)

    return surrounded(original, begin, end)
