"""ThreadPoolExecutor, and so `asyncio.to_thread` and `run_in_executor`.

The seam is the work item, not `submit`: the callable stays as it is, and we are in no traceback.
"""

import functools
import sys
import weakref
from collections.abc import Callable
from concurrent.futures import thread
from typing import Any

from opentelemetry.context import get_current

from pooltrace.faults import swallow
from pooltrace.hooks.patching import Function, patch
from pooltrace.model.executors import Load, executors, finish, new_executor, start
from pooltrace.model.sites import Site
from pooltrace.telemetry.clock import now


class FromSite(functools.partial[Any]):
    """A library's own function, marked with the application's line that it is submitted for."""

    site: Site | None


def install() -> None:
    hook_work_items(thread._WorkItem, thread.ThreadPoolExecutor, _threads_allowed)


def _threads_allowed(executor: Any) -> int:
    return 0 if executor._shutdown else int(executor._max_workers)


def hook_work_items(item_class: type, executor_class: type, threads_allowed: Callable[[Any], int]) -> None:
    def read_load(owner: Any) -> Load:
        # The queue's own size includes cancelled work.
        known = executors.get(id(owner))
        items = [task() for task in known.tasks.copy()] if known else []
        unfinished = [item.future for item in items if item is not None and not item.future.done()]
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
                item, tasks = args[0], executor.tasks
                item._pooltrace_stamp = executor, site, get_current(), now()
                tasks.add(weakref.ref(item, tasks.discard))
            except Exception:
                swallow()

        return __init__

    patch(item_class, "__init__", stamping)
    patch(item_class, "run", _timing)


def _timing(original: Function) -> Function:
    @functools.wraps(original)
    def run(item: Any, *args: Any) -> Any:
        stamp = getattr(item, "_pooltrace_stamp", None)
        outer = start(stamp) if stamp else None
        try:
            return original(item, *args) if args else original(item)
        finally:
            if stamp:
                finish(outer)
            # A failed task's traceback reaches this frame, which must not lead back to its future.
            del item, stamp, outer

    return run
