"""The queue in front of the pool: work that waits for a thread, and then uses a database."""

import threading
import weakref
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from math import isfinite
from typing import Any, NamedTuple

from opentelemetry.context import Context, get_current
from opentelemetry.trace import get_current_span, set_span_in_context

from pooltrace import settings
from pooltrace.faults import guarded
from pooltrace.model.accounts import Account
from pooltrace.model.activities import EXECUTOR_QUEUE
from pooltrace.model.sites import Site
from pooltrace.telemetry import catalogue, names, sources
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.outlet import outlet
from pooltrace.telemetry.records import Parent, Shape


class Load(NamedTuple):
    pending: int
    active: int
    max: float


class Executor:
    """One thread pool, or one limiter in front of threads."""

    def __init__(self, owner: object, kind: str, read_load: Callable[[Any], Load]) -> None:
        self.kind = kind
        self.uses_database = False
        self.tasks: set[weakref.ref[Any]] = set()  # For a hook whose library keeps no true count.
        self._read_load = read_load
        key = id(owner)
        self._owner = weakref.ref(owner, lambda _: executors.pop(key, None))

    def load(self) -> Load:
        owner = self._owner()
        return Load(0, 0, 0) if owner is None else self._read_load(owner)


class Work:
    """One submitted task. Until it uses a database, it is no more than two readings of the clock."""

    __slots__ = ("accounts", "context", "executor", "parent", "site", "started", "submitted")
    started: float
    accounts: tuple[Account, ...]

    def __init__(self, executor: Executor, site: Site | None = None) -> None:
        self.executor = executor
        self.site = site
        self.context = get_current()
        self.parent: Parent | None = None  # The submitter's, from the first use of a database.
        self.submitted = now()

    def start(self) -> "Work | None":
        """Returns the work that this one runs inside, for `finish`."""
        if _remembered:
            _make_sessions_ask_again()
        thread = threading.get_ident()  # Looked up each time: gevent replaces it.
        outer = running.get(thread)
        running[thread] = self
        self.started = now()
        return outer

    def finish(self, outer: "Work | None") -> None:
        if outer is None:
            running.pop(threading.get_ident(), None)
        else:
            running[threading.get_ident()] = outer
        if _remembered:
            _make_sessions_ask_again()

    def uses_database(self, context: Context, account: Account) -> Parent:
        """Returns the parent for the thread's spans: its own current span, else the submitter's."""
        if self.parent is None:
            self.accounts = (account,)
            self.parent = outlet.parent(self.context)
            self._report_wait(self.parent, account)
        elif account not in self.accounts:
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

    def _report_wait(self, parent: Parent, account: Account) -> None:
        executor, waited = self.executor, self.started - self.submitted
        executor.uses_database = True
        _kinds_in_use.add(executor.kind)
        account.seconds[EXECUTOR_QUEUE] += waited
        shape = _queue_shape(account, executor.kind)
        if not parent.trace_id:
            parent = outlet.reserve(shape, parent, self.submitted)
        outlet.emit((shape, parent, self.submitted, self.started, waited, None, None))


executors: dict[int, Executor] = {}  # By the id of the library's object.
running: dict[int, Work] = {}  # By thread.
_remembered: set[Work] = set()  # Work whose parent a session may have kept.
_kinds_in_use: set[str] = set()


def new_executor(owner: object, kind: str, read_load: Callable[[Any], Load]) -> Executor:
    return executors.setdefault(id(owner), Executor(owner, kind, read_load))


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


def _read(field: str) -> Iterator[sources.Reading]:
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
