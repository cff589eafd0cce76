"""Servers whose workers end without running `atexit`, so that we must flush for them."""

import atexit
import sys
from collections.abc import Callable

import pooltrace_startup
from pooltrace.faults import guarded
from pooltrace.hooks.patching import around, before
from pooltrace.telemetry.outlet import outlet

Finish = Callable[[bool], None]


def watch_servers(finish: Finish) -> None:
    def insist() -> None:
        try:
            finish(True)
        except SystemExit:  # Celery follows its request to stop with a SIGTERM.
            finish(True)
            raise

    def celery(module: str) -> None:
        guarded(lambda: before(sys.modules[module].Worker, "_do_exit", lambda _worker: insist()))

    def uvicorn(module: str) -> None:
        # Once it has shut down it usually raises the signal again, which kills the process.
        guarded(lambda: around(sys.modules[module].Server, "shutdown", lambda _server: True, _flush))

    pooltrace_startup.when_imported("billiard.pool", celery)
    pooltrace_startup.when_imported("uvicorn.server", uvicorn)


def _flush(*_: object) -> None:
    outlet.flush_at_exit(providers_too=True)


def watch_this_process(finish: Finish) -> None:
    if "uwsgi" in sys.modules:
        # Before the providers' own handlers, which wait for threads that its fork has left behind.
        atexit.register(finish, True)
    if (util := sys.modules.get("multiprocessing.util")) is not None:
        # Its forked children leave through `os._exit`, and drop their finalisers as they begin to run.
        def flush_at_the_end(_: object = None) -> None:
            util.Finalize(None, finish, (True,), exitpriority=-100)

        util.register_after_fork(outlet, flush_at_the_end)
        if sys.modules["multiprocessing"].parent_process() is not None:
            flush_at_the_end()
