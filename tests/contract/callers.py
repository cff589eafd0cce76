"""Lets one plain test drive sync and async stacks alike, from several callers at once."""

import asyncio
import contextvars
import inspect
import queue
import threading
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

PATIENCE = 30


class Caller:
    """`caller.borrow()` runs the stack's method and waits; `caller.start("borrow")` returns a future."""

    def __init__(self, stack):
        self._stack = stack

    def __getattr__(self, method):
        return lambda *arguments: self.start(method, *arguments).result(PATIENCE)

    def start(self, method, *arguments):
        return self._submit(partial(getattr(self._stack, method), *arguments))


class ThreadCaller(Caller):
    """Not an executor, whose queue would have spans of its own."""

    def __init__(self, stack):
        super().__init__(stack)
        self._jobs = queue.SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def _submit(self, call):
        self._jobs.put((partial(contextvars.copy_context().run, call), future := Future()))
        return future

    def _work(self):
        for call, future in iter(self._jobs.get, None):
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)

    def leave(self):
        self._jobs.put(None)


class TaskCaller(Caller):
    def __init__(self, stack, loop):
        super().__init__(stack)
        self._loop = loop

    def _submit(self, call):
        async def run():
            result = call()
            return await result if inspect.isawaitable(result) else result

        return asyncio.run_coroutine_threadsafe(run(), self._loop)


def is_async(stack):
    return inspect.iscoroutinefunction(stack.borrow)


@contextmanager
def two_callers(stack):
    if not is_async(stack):
        callers = ThreadCaller(stack), ThreadCaller(stack)
        try:
            yield callers
        finally:
            for caller in callers:
                caller.leave()
        return

    started, finished = Future(), Future()

    async def serve():
        started.set_result(asyncio.get_running_loop())
        await asyncio.wrap_future(finished)

    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    try:
        yield TaskCaller(stack, started.result()), TaskCaller(stack, started.result())
    finally:
        finished.set_result(None)
        thread.join(PATIENCE)
