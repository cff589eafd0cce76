"""Tells an asyncio or anyio deadline from other cancellations: inside the task, all are a `CancelledError`.

When a deadline passes, we note the time on its task, and on each task that the cancellation goes on to.
The patched functions run only when something is being cancelled.
"""

import sys
from collections.abc import Iterable
from math import inf
from typing import Any

from pooltrace.integrations.common.hooking import before
from pooltrace.telemetry.clock import now

_ANYIO_REASON = "; reason: deadline exceeded"
_LONGEST_CLEAN_UP = 30.0  # Between a deadline and the last cancellation that it causes.
_FEW_NOTES = 1024


class _Notes(dict[int, float]):
    """By the task's id. A later task that gets the id is safe, since it waits only after the moment noted."""

    _limit = _FEW_NOTES

    def forget_old(self) -> None:
        if len(self) > self._limit:
            oldest = now() - _LONGEST_CLEAN_UP
            for key in [key for key, moment in self.copy().items() if moment < oldest]:
                self.pop(key, None)
            self._limit = max(_FEW_NOTES, 2 * len(self))


_expired_at = _Notes()


def install() -> None:
    import asyncio

    if sys.version_info >= (3, 11):
        before(asyncio.Timeout, "_on_timeout", lambda limit: mark([limit._task], now()))
        before(asyncio.TaskGroup, "_abort", lambda group: pass_on(group._parent_task, group._tasks))
    if sys.version_info < (3, 12):
        before(asyncio.tasks, "_cancel_and_wait", _wait_for_cancels)


def _wait_for_cancels(future: Any) -> None:
    """`wait_for` comes here on its own timeout, and from an `except` block when it is itself cancelled."""
    if type(sys.exc_info()[1]).__name__ == "CancelledError":
        pass_on(sys.modules["asyncio"].current_task(), [future])
    else:
        mark([future], now())


def pass_on(canceller: Any, futures: Iterable[Any]) -> None:
    if id(canceller) in _expired_at:
        mark(futures, _expired_at[id(canceller)])


def mark(futures: Iterable[Any], moment: float) -> None:
    """Follow the cancellation down through the tasks that these await or gather."""
    _expired_at.forget_old()
    reached = list(futures)
    while reached:
        future = reached.pop()
        if not hasattr(future, "_fut_waiter"):
            reached += getattr(future, "_children", ())
        elif _expired_at.get(id(future), -inf) < moment:
            _expired_at[id(future)] = moment
            reached += (future._fut_waiter, *_awaited_with_wait(future))


def _awaited_with_wait(task: Any) -> Iterable[Any]:
    """`asyncio.wait` leaves it to its caller to cancel these."""
    # Looking at each frame would make an object of it, and a storm of timeouts has thousands.
    coroutine, wait = task.get_coro(), getattr(sys.modules["asyncio.tasks"].wait, "__code__", None)
    while (code := getattr(coroutine, "cr_code", None)) is not None:
        if code is wait and coroutine.cr_frame is not None:
            return list(coroutine.cr_frame.f_locals.get("fs", ()))
        coroutine = coroutine.cr_await
    return ()


def has_expired(cancellation: BaseException, since: float) -> bool:
    """A deadline that passed before `since` is one that the task has survived."""
    if type(cancellation).__name__ != "CancelledError":
        return type(cancellation).__name__ == "Timeout"  # gevent's
    if str(cancellation).endswith(_ANYIO_REASON):  # Nobody survives these: they cancel again and again.
        return True
    task = sys.modules["asyncio"].current_task()
    return task is not None and _expired_at.pop(id(task), -inf) >= since
