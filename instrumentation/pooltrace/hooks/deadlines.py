"""Tells an asyncio deadline from other cancellations: inside the task, both are a `CancelledError`.

The patched functions run only once a deadline has passed.
"""

import functools
import sys
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

from pooltrace.faults import guarded
from pooltrace.hooks.patching import Function, patch
from pooltrace.telemetry.clock import now

_expired_at: WeakKeyDictionary[Any, float] = WeakKeyDictionary()


def install() -> None:
    import asyncio

    if sys.version_info >= (3, 11):
        patch(asyncio.Timeout, "_on_timeout", lambda original: _marking(original, lambda limit: limit._task))
    if sys.version_info < (3, 12):
        # `wait_for` calls this on a timeout, and from an `except` block when it is itself cancelled.
        timed_out = lambda future: None if isinstance(sys.exc_info()[1], asyncio.CancelledError) else future  # noqa: E731
        patch(asyncio.tasks, "_cancel_and_wait", lambda original: _marking(original, timed_out))


def _marking(original: Function, future_of: Function) -> Function:
    @functools.wraps(original)
    def wrapper(subject: Any, *args: Any, **kwargs: Any) -> Any:
        guarded(lambda: _mark(future_of(subject)))
        return original(subject, *args, **kwargs)

    return wrapper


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
