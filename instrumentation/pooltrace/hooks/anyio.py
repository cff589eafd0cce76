"""anyio's worker threads on asyncio, and so the sync handlers of FastAPI and Starlette."""

import asyncio
import functools
import weakref
from typing import Any

from anyio._backends._asyncio import AsyncIOBackend

from pooltrace.faults import swallow
from pooltrace.hooks.patching import Function, patch
from pooltrace.model.executors import Load, Work, executors, new_executor

# The latest loop and the id of its default limiter, which anyio is slow to look up.
_latest: tuple[Any, int] = type(None), 0


def install() -> None:
    global _latest
    _latest = type(None), 0
    patch(AsyncIOBackend, "run_sync_in_worker_thread", _stamping)


def _stamping(original: Function) -> Function:
    # Not a coroutine, so that it is in no traceback. Its one caller awaits the result at once.
    @functools.wraps(original)
    def run_sync_in_worker_thread(backend: Any, func: Any, args: Any, *more: Any, **options: Any) -> Any:
        try:
            limiter = more[1] if len(more) > 1 else options.get("limiter")
            func, args = _run, (Work(_executor_for(backend, limiter)), func, args)
        except Exception:
            swallow()
        return original(backend, func, args, *more, **options)

    return run_sync_in_worker_thread


def _executor_for(backend: Any, limiter: Any) -> Any:
    global _latest
    if limiter is None:
        loop, (latest_loop, key) = asyncio.get_running_loop(), _latest
        if latest_loop() is loop and (known := executors.get(key)):
            return known
        limiter = backend.current_default_thread_limiter()
        _latest = weakref.ref(loop), id(limiter)
    return executors.get(id(limiter)) or new_executor(limiter, "anyio", _read_load)


def _read_load(limiter: Any) -> Load:
    state = limiter.statistics()
    return Load(state.tasks_waiting, state.borrowed_tokens, state.total_tokens)


def _run(work: Work, function: Function, args: tuple[Any, ...]) -> Any:
    outer = work.start()
    try:
        return function(*args)
    except BaseException as error:
        # A bare `raise` does not put this frame back. Exceptions may forbid assignment.
        BaseException.with_traceback(error, error.__traceback__ and error.__traceback__.tb_next)
        raise
    finally:
        work.finish(outer)
        del work, outer
