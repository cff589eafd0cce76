"""ThreadPoolExecutor, and so `asyncio.to_thread` and `run_in_executor`.

The seam is the work item, not `submit`: the callable stays as it is, and we are in no traceback.
"""

import functools
import sys
from collections.abc import Callable
from concurrent.futures import thread
from typing import Any

from pooltrace.faults import swallow
from pooltrace.integrations.common.hooking import Function, around, patch
from pooltrace.model.executors import Executor, Load, executors, finish, new_executor, start
from pooltrace.model.sites import Site
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.direct.context import current_context


class FromSite(functools.partial[Any]):
    """A library's own function, marked with the application's line that it is submitted for."""

    site: Site | None


def install() -> None:
    hook_work_items(thread._WorkItem, thread.ThreadPoolExecutor, _threads_allowed)
    for name in ("shutdown", "_initializer_failed"):
        around(thread.ThreadPoolExecutor, name, lambda owner: executors.get(id(owner)), _forget_dropped)


def _forget_dropped(executor: Executor, *_: object) -> None:
    """These settle futures whose items will never run."""
    executor.futures -= {future for future in executor.futures.copy() if future.done()}


def _threads_allowed(executor: Any) -> int:
    return 0 if executor._shutdown else int(executor._max_workers)


def hook_work_items(item_class: type, executor_class: type, threads_allowed: Callable[[Any], int]) -> None:
    def read_load(owner: Any) -> Load:
        # The queue's own size includes cancelled work.
        known = executors.get(id(owner))
        unfinished = [future for future in known.futures.copy() if not future.done()] if known else []
        active = sum(future.running() for future in unfinished)
        return Load(len(unfinished) - active, active, max(active, threads_allowed(owner)))

    def stamping(original: Function) -> Function:
        @functools.wraps(original)
        def __init__(*args: Any, **kwargs: Any) -> None:
            original(*args, **kwargs)
            try:
                # An item is not told its executor, and may be running before `submit` returns.
                submit = sys._getframe(1).f_locals
                owner = submit.get("self")
                if (executor := executors.get(id(owner))) is None:
                    if not isinstance(owner, executor_class):
                        return
                    executor = new_executor(owner, "thread_pool", read_load)
                function = submit.get("fn")
                inner = function.func if type(function) is functools.partial else None
                site = inner.site if type(inner) is FromSite else None
                item = args[0]
                item._pooltrace_stamp = executor, site, current_context(), now()
                executor.futures.add(item.future)
            except Exception:
                swallow()

        return __init__

    patch(item_class, "__init__", stamping)
    patch(item_class, "run", _timing)


def _timing(original: Function) -> Function:
    @functools.wraps(original)
    def run(item: Any, /, *args: Any, **kwargs: Any) -> Any:
        stamp = getattr(item, "_pooltrace_stamp", None)
        outer = start(stamp) if stamp else None
        try:
            return original(item, *args, **kwargs) if args or kwargs else original(item)
        finally:
            if stamp:
                stamp[0].futures.discard(item.future)
                finish(outer)
            # A failed task's traceback reaches this frame, which must not lead back to its future.
            del item, stamp, outer

    return run
