"""The queue in front of the pool: work that waits for a thread, and then uses a database."""

import threading
import weakref
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from math import isfinite
from typing import Any, NamedTuple

from opentelemetry.context import Context
from opentelemetry.trace import get_current_span, set_span_in_context

from pooltrace import settings
from pooltrace.faults import guarded
from pooltrace.model.accounts import Account
from pooltrace.model.activities import EXECUTOR_QUEUE
from pooltrace.model.sites import Site
from pooltrace.telemetry import catalogue, names
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.instance import pipeline as outlet
from pooltrace.telemetry.instance import sources
from pooltrace.telemetry.records import Parent, Shape
from pooltrace.telemetry.sources import Reading


class Load(NamedTuple):
    pending: int
    active: int
    max: float


class Executor:
    """One thread pool, or one limiter in front of threads."""

    def __init__(self, owner: object, kind: str, read_load: Callable[[Any], Load]) -> None:
        self.kind = kind
        self.uses_database = False
        self.futures: set[Any] = set()  # For a hook whose library keeps no true count.
        self._read_load = read_load
        key = id(owner)
        self._owner = weakref.ref(owner, lambda _: executors.pop(key, None))

    def load(self) -> Load:
        owner = self._owner()
        return Load(0, 0, 0) if owner is None else self._read_load(owner)


# A submitted task: its executor, and the submitter's line, context and time. Until a task uses a
# database it is only tuples, since every task in the process pays for them.
Stamp = tuple[Executor, Site | None, Context, float]
Started = tuple[Stamp, float]


class Work:
    """A running task that has used a database."""

    def __init__(self, stamp: Stamp, started: float, account: Account) -> None:
        executor, self.site, self.context, submitted = stamp
        self.accounts: tuple[Account, ...] = (account,)
        self.parent = parent = outlet.parent(self.context)
        executor.uses_database = True
        _kinds_in_use.add(executor.kind)
        account.seconds[EXECUTOR_QUEUE] += started - submitted
        shape = _queue_shape(account, executor.kind)
        if not parent.trace_id:
            parent = outlet.reserve(shape, parent, submitted)
        outlet.emit((shape, parent, submitted, started, started - submitted, None, None))

    def parent_for(self, context: Context, account: Account) -> Parent:
        """The thread's own current span, else the submitter's."""
        if account not in self.accounts:
            self.accounts += (account,)
        _remembered.add(self)
        if not self.parent.trace_id:
            return outlet.parent(context)
        if context is self.context or not context:
            return self.parent
        own = outlet.parent(context)
        if own.trace_id:
            return own
        # The thread's context may still suppress instrumentation.
        return outlet.parent(set_span_in_context(get_current_span(self.context), context))


executors: dict[int, Executor] = {}  # By the id of the library's object.
running: dict[int, Started | Work] = {}  # By `threading.get_ident`, looked up each time for gevent.
_remembered: set[Work] = set()  # Work whose parent a session may have kept.
_kinds_in_use: set[str] = set()


def new_executor(owner: object, kind: str, read_load: Callable[[Any], Load]) -> Executor:
    return executors.setdefault(id(owner), Executor(owner, kind, read_load))


def start(stamp: Stamp) -> Started | Work | None:
    """Returns the task that this one runs inside, for `finish`."""
    if _remembered:
        _make_sessions_ask_again()
    thread = threading.get_ident()
    outer = running.get(thread)
    running[thread] = stamp, now()
    return outer


def finish(outer: Started | Work | None) -> None:
    if outer is None:
        running.pop(threading.get_ident(), None)
    else:
        running[threading.get_ident()] = outer
    if _remembered:
        _make_sessions_ask_again()


def _make_sessions_ask_again() -> None:
    """A session keeps its parent while the context is the same, and two tasks can share a context.

    This also runs when a task starts, because the one before hands over its result before it finishes.
    """
    for work in _remembered.copy():
        _remembered.discard(work)
        for account in work.accounts:
            for session in account.sessions.copy():
                if session.context is work.context or session.parent is work.parent:
                    session.context = None


@lru_cache(maxsize=512)
def _queue_shape(account: Account, kind: str) -> Shape:
    attributes = {**account.attributes, names.EXECUTOR: kind}
    return Shape("queue", account, attributes, shortest=settings.current.min_span_duration)


def _read(field: str) -> Iterator[Reading]:
    in_use = [each for each in executors.copy().values() if each.uses_database]
    for kind in sorted(_kinds_in_use):
        loads = (guarded(each.load) for each in in_use if each.kind == kind)
        total = sum(getattr(load, field) for load in loads if load)
        if isfinite(total):
            yield {names.EXECUTOR: kind}, total


def publish() -> None:
    sources.readers[catalogue.EXECUTOR_PENDING] = partial(_read, "pending")
    sources.readers[catalogue.EXECUTOR_ACTIVE] = partial(_read, "active")
    sources.readers[catalogue.EXECUTOR_MAX] = partial(_read, "max")


def forget() -> None:
    for state in (executors, running, _remembered, _kinds_in_use):
        state.clear()
    _queue_shape.cache_clear()
