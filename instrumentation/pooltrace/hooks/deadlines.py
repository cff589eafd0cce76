"""Tells an asyncio deadline from other cancellations: inside the task, both are a `CancelledError`.

The patched functions run only once a deadline has passed.
"""

import sys
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

from pooltrace.hooks.patching import before
from pooltrace.telemetry.clock import now

_expired_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()


def install() -> None:
    import asyncio

    if sys.version_info >= (3, 11):
        before(asyncio.Timeout, "_on_timeout", lambda limit: _mark(limit._task))
    if sys.version_info < (3, 12):
        before(asyncio.tasks, "_cancel_and_wait", _mark_unless_cancelled)


def _mark_unless_cancelled(future: Any) -> None:
    """`wait_for` comes here on a timeout, and from an `except` block when it is itself cancelled."""
    if type(sys.exc_info()[1]).__name__ != "CancelledError":
        _mark(future)


def _mark(future: Any) -> None:
    """Follow the cancellation down through the tasks that this one awaits or gathers."""
    reached = [future]
    while reached:
        future = reached.pop()
        if hasattr(future, "_fut_waiter"):
            _expired_at[future] = now()
            reached.append(future._fut_waiter)
        reached += getattr(future, "_children", ())


def has_expired(cancellation: BaseException, since: float) -> bool:
    """A deadline that passed before `since` is one that the task has survived."""
    if type(cancellation).__name__ != "CancelledError":
        return type(cancellation).__name__ == "Timeout"  # gevent's
    if "deadline" in str(cancellation):  # anyio says so
        return True
    task = sys.modules["asyncio"].current_task()
    return task is not None and _expired_at.pop(task, -inf) >= since
