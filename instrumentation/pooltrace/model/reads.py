"""Fetching one result: a single span, however many rows and calls it takes."""

import weakref
from collections.abc import Callable
from typing import Any

from opentelemetry.context import get_current

from pooltrace.faults import guarded
from pooltrace.model import pipelines
from pooltrace.model.activities import READ
from pooltrace.model.errors import Failure
from pooltrace.model.sessions import Session
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.outlet import outlet
from pooltrace.telemetry.records import Parent, Shape


def _no_cursor() -> None:
    return None


class Read:
    __slots__ = (
        "cursor",
        "end",
        "fetching",
        "interrupted",
        "key",
        "parent",
        "rows",
        "session",
        "shape",
        "start",
    )

    def __init__(self, session: Session, cursor: Any, shape: Shape, parent: Parent) -> None:
        self.session = session
        self.cursor: Callable[[], Any] = weakref.ref(cursor)
        self.key = id(cursor)
        self.shape = shape
        self.parent = parent
        self.rows = 0
        self.fetching = 0.0
        self.start = self.end = 0.0
        self.interrupted = False

    # `enter` and `leave` run for every row, so they spell out `Session.switch`.

    def enter(self) -> float:
        session = self.session
        moment = now()
        before, since = session.activity, session.since
        session.since = moment
        session.activity = READ
        session.seconds[before] += moment - since
        return moment

    def leave(self, entered: float, rows: int) -> None:
        session = self.session
        self.end = moment = now()
        before, since = session.activity, session.since
        session.since = moment
        session.activity = session.resting
        session.seconds[before] += moment - since
        self.fetching += moment - entered
        self.rows += rows
        if not self.start:
            self.start = entered
            if session.pipelined:  # The first fetch has waited for the answers.
                guarded(pipelines.answered_so_far, session)

    def interrupt(self, cursor: object) -> None:
        """Another statement begins. A loop that runs one for each row is still reading this result."""
        own = self.cursor()
        if own is None or own is cursor or self.session.driver.is_exhausted(own):
            self.finish()
        else:
            self.interrupted = True

    def finish(self, failure: Failure | None = None) -> None:
        if self.session.reads.pop(self.key, None) is not self:
            return
        self.cursor = _no_cursor
        if not self.start:
            return
        shape = self.shape if failure is None else self.shape.variant(failure.attributes, shortest=0.0)
        parent = self.parent if self.parent.trace_id else outlet.reserve(shape, self.parent, self.start)
        outlet.emit((shape, parent, self.start, self.end, self.rows, self.rows, (self.fetching,)))

    def exhausted(self) -> None:
        """Later fetches, which find nothing, are not another read."""
        self.session.results.pop(self.key, None)
        self.finish()


# Stands for a fetch that is not the application's, or that has no result to read.
NO_READ = Read.__new__(Read)
NO_READ.cursor = _no_cursor


def read_of(session: Session, cursor: Any) -> Read:
    """The read that a fetch on this cursor belongs to."""
    key = id(cursor)
    read = session.reads.get(key)
    if read is not None and read.cursor() is cursor:
        return read
    result = session.results.get(key)
    if result is None or session.muted:
        return NO_READ
    if read is not None:
        read.finish()
    statement, statement_parent = result
    context = get_current()
    parent = session.parent if context is session.context else session.find_parent(context)
    if not parent.trace_id and statement_parent.own_id:
        parent = statement_parent.inside()
    read = session.reads[key] = Read(session, cursor, statement.read_shape, parent)
    return read
