"""`with multiprocessing.Pool()` ends its workers with SIGTERM, which we must not catch.

So each worker gets a line to its parent, which asks for the last telemetry before it terminates them.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any
from weakref import WeakKeyDictionary

from pooltrace.patching import before, patch
from pooltrace.patching.private_names import missing_among
from pooltrace.runtime import greenlets
from pooltrace.runtime.faults import guarded, warn_once
from pooltrace.runtime.realtime import time
from pooltrace.runtime.worker import Worker
from pooltrace.telemetry.flushing import EXIT_WAIT

_PRIVATE_NAMES = {"multiprocessing.pool:Pool": ("_cache", "_pool")}
_LINE = "_pooltrace_line"  # On the Process object, which every start method hands to the child.

_lines: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # The parent's ends, by process.


def watch_pools(module: str) -> None:
    pool = sys.modules[module].Pool
    if missing := list(missing_among(_PRIVATE_NAMES)):
        warn_once("pooltrace does not find %s, so a pool's workers may lose their last telemetry", missing[0])
        return
    patch(pool, "Process", _with_a_line)
    before(pool, "terminate", _ask_workers)


def _with_a_line(make_process: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(make_process)
    def make(*args: Any, **kwargs: Any) -> Any:
        process = make_process(*args, **kwargs)
        guarded(_connect, process)
        return process

    return make


def _connect(process: Any) -> None:
    if not greenlets.may_switch():  # A greenlet that read the line would block all the others.
        with suppress(OSError):
            _lines[process], vars(process)[_LINE] = sys.modules["multiprocessing"].Pipe()


def _ask_workers(pool: Any) -> None:
    # Whoever terminates a busy pool wants its work stopped at once.
    if not all(hasattr(job, "ready") and job.ready() for job in list(pool._cache.values())):
        return
    asked = []
    for process in list(pool._pool):
        with suppress(OSError, EOFError):
            if (line := _lines.pop(process, None)) and line.poll():  # It has used a database.
                line.send_bytes(line.recv_bytes())
                asked.append((line, process.sentinel))
    deadline = time.monotonic() + EXIT_WAIT
    for answer_or_death in asked:
        sys.modules["multiprocessing.connection"].wait(answer_or_death, max(0.0, deadline - time.monotonic()))


def take_line() -> Any:
    """This process's end, if it is a pool's worker. Only the first call gets it."""
    multiprocessing = sys.modules.get("multiprocessing")
    current_process = getattr(multiprocessing, "current_process", None)
    return current_process and vars(current_process()).pop(_LINE, None)


def answer_parent(finish: Callable[[], None]) -> None:
    if not (line := take_line()) or greenlets.may_switch():
        return

    def answer() -> None:
        with suppress(OSError, EOFError):
            line.recv_bytes()
            finish()
            line.send_bytes(b"")

    with suppress(OSError):
        line.send_bytes(b"")
        Worker("pool", float("inf"), answer).wake()
