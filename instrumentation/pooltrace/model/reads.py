"""Fetching one result: a single span, however many rows and calls it takes."""

import weakref
from collections.abc import Callable
from typing import Any

from pooltrace.faults import guarded
from pooltrace.model import pipelines
from pooltrace.model.activities import READ
from pooltrace.model.errors import Failure
from pooltrace.model.sessions import Call, Session, sessions
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.direct.context import current_context
from pooltrace.telemetry.instance import pipeline as outlet
from pooltrace.telemetry.records import Parent, Shape

Fetch = Callable[[Any], Any]

_NO_CURSOR = weakref.ref(set[None]())  # Dead at once.


class Read:
    """Most results are taken in one call. Only the others are entered in their session's `reads`."""

    __slots__ = (
        *("cursor", "end", "entered", "fetching", "interrupted", "key"),
        *("parent", "rows", "session", "shape", "start"),
    )
    session: Session
    shape: Shape
    parent: Parent
    key: int  # The id of the cursor.
    cursor: Callable[[], Any]
    rows: int
    fetching: float
    start: float  # 0 until the first fetch has returned.
    entered: float
    end: float
    interrupted: bool

    def interrupt(self, cursor: object) -> None:
        """Another statement begins. A loop that runs one for each row is still reading this result."""
        if self.cursor() is cursor or self.is_over():
            self.finish()
        else:
            self.interrupted = True

    def is_over(self) -> bool:
        cursor = self.cursor()
        if cursor is not None and not self.session.driver.is_exhausted(cursor):
            return False
        if cursor is not None:
            # A later fetch, which finds nothing, is not another read.
            self.session.results.pop(self.key, None)
        return True

    def finish(self, failure: Failure | None = None) -> None:
        if self.session.reads.pop(self.key, None) is self:
            self.cursor = _NO_CURSOR
            self.report(failure)

    def report(self, failure: Failure | None) -> None:
        shape = self.shape if failure is None else self.shape.variant(failure.attributes, shortest=0.0)
        parent = self.parent if self.parent.trace_id else outlet.reserve(shape, self.parent, self.start)
        outlet.emit((shape, parent, self.start, self.end, self.rows, self.rows, (self.fetching,)))


def received(call: Call, rows: int) -> None:
    """The call that has just ended returned its rows itself, so their read takes no time."""
    session, statement, parent, _ = call
    parent = parent.inside() if parent.own_id else parent
    outlet.emit((statement.read_shape, parent, session.since, session.since, rows, rows, (0.0,)))


class Reader:
    """The verbs for one driver's fetch methods. Run for every row, they spell out `Session.switch`.

    A cursor is whatever object was given to `Session.begin`.
    """

    def __init__(self, connection_of: Callable[[Any], Any], state_of: Callable[[Any], int]) -> None:
        """`connection_of` takes a cursor, and `state_of` a connection."""
        self._connection_of = connection_of
        self._state_of = state_of
        self._latest: Read | None = None  # Saves the look-ups while one cursor is read row by row.

    def begin(self, cursor: Any) -> Read | None:
        read: Any = self._latest
        if (read is None or read.cursor() is not cursor) and (read := self._find(cursor)) is None:
            return None
        session = read.session
        read.entered = moment = now()
        session.seconds[session.activity] += moment - session.since
        session.since = moment
        session.activity = READ
        return read  # type: ignore[no-any-return]

    def _find(self, cursor: Any) -> Read | None:
        """None where the cursor holds no result of the application's."""
        session = sessions.get(id(self._connection_of(cursor)))
        if session is None or session.muted:
            return None
        key = id(cursor)
        if key in session.reads or key not in session.results:
            return session.reads.get(key)
        _, statement, sent_under, _ = session.results[key]
        context = current_context()
        parent = session.parent if context is session.context else session.find_parent(context)
        read = Read()
        read.session = session
        read.shape = statement.read_shape
        read.parent = parent if parent.trace_id or not sent_under.own_id else sent_under.inside()
        read.key = key
        read.rows = 0
        read.fetching = read.start = 0.0
        return read

    def end_row(self, read: Read, cursor: Any, row: Any, error: BaseException | None) -> None:
        """After `fetchone` or `__next__`."""
        if row is None:
            found = error is None and self.is_null_row(read, cursor)
            self.end(read, cursor, int(found), error, not found)
        else:
            self.end(read, cursor, 1, None, False)

    def begin_buffered(self, cursor: Any) -> Read | None:
        """For rows that are in memory. Such a fetch never blocks, so nobody need see it in progress."""
        read = self._latest
        if read is None or read.cursor() is not cursor:
            return self.begin(cursor)
        read.entered = now()
        return read

    def end_buffered(self, read: Read, cursor: Any, row: Any, error: BaseException | None) -> None:
        session = read.session
        if row is None or session.activity == READ:
            self.end_row(read, cursor, row, error)
            return
        read.end = moment = now()
        spent = moment - read.entered
        session.since += spent  # Takes it out of the idle time around it.
        session.seconds[READ] += spent
        read.fetching += spent
        read.rows += 1

    def row_by_row(self, fetch: Fetch, timed: Fetch, buffered: bool) -> Fetch:
        """`timed` is `fetch` between the verbs above. This saves their calls after the first row."""

        def next_row(cursor: Any) -> Any:
            read = self._latest
            if read is None or read.cursor() is not cursor:
                return timed(cursor)
            session = read.session
            read.entered = entered = now()
            if not buffered:
                session.seconds[session.activity] += entered - session.since
                session.since = entered
                session.activity = READ
            try:
                row = fetch(cursor)
            except BaseException as error:
                guarded(self.end_row, read, cursor, None, error)
                raise
            if row is None:
                guarded(self.end_row, read, cursor, None, None)
                return None
            read.end = moment = now()
            spent = moment - entered
            session.since += spent
            if not buffered:
                session.activity = session.resting
            session.seconds[READ] += spent
            read.fetching += spent
            read.rows += 1
            return row

        return next_row

    def end_some(self, read: Read, cursor: Any, rows: Any, error: BaseException | None) -> None:
        self.end(read, cursor, len(rows) if rows else 0, error, not rows)

    def end_all(self, read: Read, cursor: Any, rows: Any, error: BaseException | None) -> None:
        self.end(read, cursor, len(rows) if rows else 0, error, True)

    def is_null_row(self, read: Read, cursor: Any) -> bool:
        """Whether the None just fetched was a row, and not the end."""
        return False

    def state_after_failure(self, connection: Any, error: BaseException) -> int:
        return self._state_of(connection)

    def end(self, read: Read, cursor: Any, rows: int, error: BaseException | None, last: bool) -> None:
        session = read.session
        read.end = moment = now()
        session.seconds[session.activity] += moment - session.since
        session.since = moment
        session.activity = session.resting
        read.fetching += moment - read.entered
        read.rows += rows
        failure = None
        if error is not None and not isinstance(error, StopIteration | StopAsyncIteration):
            session.note_state(self.state_after_failure(self._connection_of(cursor), error), read.entered)
            failure = pipelines.answered(session, error) or session.count_failure(error)
        elif session.pipelined:
            pipelines.answered_so_far(session)
        first = not read.start
        if first:
            read.start = read.entered
        if last or (first and session.driver.is_exhausted(cursor)):
            session.results.pop(read.key, None)
            (read.report if first else read.finish)(failure)
            return
        if first:
            read.cursor = weakref.ref(cursor)
            read.interrupted = False
            session.reads[read.key] = read
        self._latest = read

    def note_state(self, read: Read, cursor: Any) -> None:
        read.session.note_state(self._state_of(self._connection_of(cursor)), read.entered)

    def closing(self, cursor: Any) -> None:
        session = sessions.get(id(self._connection_of(cursor)))
        if session is not None:
            session.results.pop(id(cursor), None)
            if session.reads and (read := session.reads.get(id(cursor))):
                read.finish()


class InferringReader(Reader):
    """For a driver that cannot say what state a connection is in, except with the error at hand."""

    def __init__(
        self, connection_of: Callable[[Any], Any], state_after: Callable[[Any, BaseException | None], int]
    ) -> None:
        super().__init__(connection_of, lambda connection: state_after(connection, None))
        self._state_after = state_after

    def state_after_failure(self, connection: Any, error: BaseException) -> int:
        return self._state_after(connection, error)
