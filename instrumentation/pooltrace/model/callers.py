"""Who is calling: the span that our spans belong under, and the queue or event loop that it came by."""

import threading

from opentelemetry.context import Context

from pooltrace.faults import guarded
from pooltrace.model import loops
from pooltrace.model.accounts import Account
from pooltrace.model.executors import Work, running
from pooltrace.model.loops import by_thread
from pooltrace.model.sites import Site
from pooltrace.telemetry.instance import pipeline as outlet
from pooltrace.telemetry.records import Parent


def current_parent(context: Context, account: Account) -> Parent:
    """The caller is about to use a database."""
    # Asking asyncio costs a system call inside a loop, so the thread's last loop is asked first.
    known = by_thread and (reference := by_thread.get(threading.get_ident())) and reference()
    if not (known and known.is_running()) and (loop := loops.running_loop()) is not None:
        guarded(loops.watch, loop)
    if running and (task := running.get(threading.get_ident())) is not None:
        if isinstance(task, tuple):
            task = running[threading.get_ident()] = Work(*task, account)
        return task.parent_for(context, account)
    return outlet.parent(context)


def submitted_from() -> Site | None:
    """The application's line that submitted the running work, where the thread's stack cannot show it."""
    task = running.get(threading.get_ident())
    return task[0][1] if isinstance(task, tuple) else task.site if task else None
