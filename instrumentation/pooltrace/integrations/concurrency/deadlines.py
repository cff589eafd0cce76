"""Tells an asyncio deadline from other cancellations: inside the task, both are a `CancelledError`.

When a deadline passes, we note the time on its task, and on each task that the cancellation goes on to.
The patched functions run only when something is being cancelled.
"""

import sys
from collections.abc import Iterable
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

from pooltrace.integrations.common.hooking import before
from pooltrace.integrations.concurrency.awaiters import frames_of
from pooltrace.telemetry.clock import now

_expired_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()


def install() -> None:
    import asyncio

    if sys.version_info >= (3, 11):
        before(asyncio.Timeout, "_on_timeout", lambda limit: _mark([limit._task], now()))
        before(asyncio.TaskGroup, "_abort", lambda group: _pass_on(group._parent_task, group._tasks))
    if sys.version_info < (3, 12):
        before(asyncio.tasks, "_cancel_and_wait", _wait_for_cancels)


def _wait_for_cancels(future: Any) -> None:
    """`wait_for` comes here on its own timeout, and from an `except` block when it is itself cancelled."""
    if type(sys.exc_info()[1]).__name__ == "CancelledError":
        _pass_on(sys.modules["asyncio"].current_task(), [future])
    else:
        _mark([future], now())


def _pass_on(canceller: Any, futures: Iterable[Any]) -> None:
    if canceller in _expired_at:
        _mark(futures, _expired_at[canceller])


def _mark(futures: Iterable[Any], moment: float) -> None:
    """Follow the cancellation down through the tasks that these await or gather."""
    reached = list(futures)
    while reached:
        future = reached.pop()
        if hasattr(future, "_fut_waiter") and _expired_at.get(future) != moment:
            _expired_at[future] = moment
            reached += (future._fut_waiter, *_awaited_with_wait(future))
        reached += getattr(future, "_children", ())


def _awaited_with_wait(task: Any) -> Iterable[Any]:
    """`asyncio.wait` leaves it to its caller to cancel these."""
    for frame in frames_of(task.get_coro()):
        if frame.f_code.co_name == "wait" and frame.f_globals.get("__name__") == "asyncio.tasks":
            return list(frame.f_locals["fs"])
    return ()


def has_expired(cancellation: BaseException, since: float) -> bool:
    """A deadline that passed before `since` is one that the task has survived."""
    if type(cancellation).__name__ != "CancelledError":
        return type(cancellation).__name__ == "Timeout"  # gevent's
    if "deadline" in str(cancellation):  # anyio says so
        return True
    task = sys.modules["asyncio"].current_task()
    return task is not None and _expired_at.pop(task, -inf) >= since
