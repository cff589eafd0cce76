"""Processes that end without running `atexit`, so that we must flush for them.

We set no signal handler: Python runs one only between bytecodes, so SIGTERM could no longer end a process
that is stuck in C.
"""

import atexit
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import pooltrace_startup
from pooltrace.patching import around, before
from pooltrace.runtime import greenlets, pool_workers
from pooltrace.runtime.faults import guarded
from pooltrace.runtime.runtime import Runtime
from pooltrace.runtime.worker import Worker
from pooltrace.telemetry.flushing import EXIT_WAIT

_LONGEST_EXIT = EXIT_WAIT + 0.2


class Exits:
    def __init__(self, runtime: Callable[[], Runtime | None]) -> None:
        """`runtime` gives the current one, or None while the agent is off."""
        self._runtime = runtime
        self._finished_in = 0  # The process that has had its last flush.

    def finish(self, providers_too: bool = False) -> None:
        """`providers_too` is for exits at which the application's providers will not flush themselves."""
        if runtime := self._runtime():
            runtime.finish(providers_too)

    def watch_servers(self) -> None:
        def celery(module: str) -> None:
            guarded(lambda: before(sys.modules[module].Worker, "_do_exit", lambda _worker: self._insist()))

        def uvicorn(module: str) -> None:
            # Once it has shut down it usually raises the signal again, which kills the process.
            guarded(lambda: around(sys.modules[module].Server, "shutdown", lambda _server: True, self._flush))

        def pools(module: str) -> None:
            guarded(pool_workers.watch_pools, module)

        pooltrace_startup.when_imported("billiard.pool", celery)
        pooltrace_startup.when_imported("uvicorn.server", uvicorn)
        pooltrace_startup.when_imported("multiprocessing.pool", pools)

    def watch_this_process(self) -> None:
        if not isinstance(os._exit, _ImmediateExit):
            os._exit = _ImmediateExit(os._exit, self._before_immediate_exit)
        if "uwsgi" in sys.modules:
            # Before the providers' own handlers, which wait for threads that its fork has left behind.
            atexit.register(self.finish, True)
        if (util := sys.modules.get("multiprocessing.util")) is not None:
            # Its forked children leave through `os._exit`, and drop their finalisers as they begin to run.
            def flush_at_the_end(_: object = None) -> None:
                util.Finalize(None, self._insist, exitpriority=-100)

            util.register_after_fork(self, flush_at_the_end)
            if sys.modules["multiprocessing"].parent_process() is not None:
                flush_at_the_end()
                pool_workers.answer_parent(self._insist)

    def _insist(self) -> None:
        if self._finished_in == os.getpid():
            return
        try:
            self.finish(True)
        except SystemExit:  # Celery follows its request to stop with a SIGTERM.
            self.finish(True)
            raise
        finally:
            self._finished_in = os.getpid()

    def _flush(self, *_: object) -> None:
        if runtime := self._runtime():
            runtime.save_last_report()
            runtime.pipeline.flush_at_exit(providers_too=True)

    def _before_immediate_exit(self) -> None:
        runtime = self._runtime()
        if runtime is None or self._finished_in == os.getpid() or not runtime.pipeline.is_in_use():
            return
        if greenlets.may_switch():  # While we waited for the network, the application would run on.
            runtime.save_last_report()
            return
        if runtime.pipeline.metrics is not None:
            runtime.pipeline.metrics.before_immediate_exit()
        # On another thread, since the caller may have interrupted the holder of a lock that we need.
        Worker("exit", float("inf"), partial(self.finish, True)).run_soon().wait(_LONGEST_EXIT)


class _ImmediateExit:
    """Stands in for `os._exit`. Like a built-in and unlike a function, it does not bind as a method."""

    __module__ = "os"

    def __init__(self, original: Callable[..., Any], prepare: Callable[[], None]) -> None:
        self.__wrapped__ = original
        self.__name__ = self.__qualname__ = "_exit"
        self.__doc__ = original.__doc__
        self._prepare = prepare

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if [isinstance(status, int) for status in (*args, *kwargs.values())] == [True]:
                self._prepare()
        finally:  # Not even an interrupt may keep the process from ending.
            self.__wrapped__(*args, **kwargs)

    def __reduce__(self) -> str:
        return "_exit"
