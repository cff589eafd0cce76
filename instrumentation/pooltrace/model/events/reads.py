"""The verbs for a driver's fetch methods."""

import weakref
from collections.abc import Callable
from typing import Any

from pooltrace.model.errors import Failure
from pooltrace.model.events import active, pipelines
from pooltrace.model.events.sessions import Call, Read, Session
from pooltrace.model.reducer.sessions import SessionState
from pooltrace.runtime.faults import guarded
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.direct.context import current_context

Fetch = Callable[[Any], Any]


def received(call: Call, rows: int) -> None:
    """The call that has just ended returned its rows itself, so their read takes no time."""
    call.session.journal.add_last((SessionState.rows_received, call.session.state, call, rows))


class Reader:
    """A cursor here is whatever object was given to `Session.begin`.

    A result's first fetch is two events. If it leaves rows behind, the later ones only add to a `Read`.
    """

    def __init__(self, connection_of: Callable[[Any], Any], status_of: Callable[[Any], int]) -> None:
        """`connection_of` takes a cursor, and `status_of` a connection."""
        self._connection_of = connection_of
        self._status_of = status_of
        self._latest: Read | None = None  # Saves the look-ups while one cursor is read row by row.

    def begin(self, cursor: Any) -> Session | None:
        session = active.tracker.sessions.get(id(self._connection_of(cursor)))
        if session is None and (session := active.tracker.known_session(self._connection_of(cursor))) is None:
            return None
        context = current_context()
        if context is not session.usual_context or (
            session.tasks and not session.executors.leaves_alone(context)
        ):
            if session.muted:
                return None
            if read := session.reads.get(id(cursor)):
                read.entered = now()
                return session
            context = session.caller_context()
        session.journal.add((SessionState.fetch_began, session.state, id(cursor), context, now()))
        return session

    def end_all(self, session: Session, cursor: Any, rows: Any, error: BaseException | None) -> None:
        if error is None and session.usual_context is not None:
            session.journal.add_last(
                (SessionState.fetch_ended, session.state, id(cursor), len(rows), None, now())
            )
        else:
            self.end(session, cursor, len(rows) if rows else 0, error, True)

    def end_some(self, session: Session, cursor: Any, rows: Any, error: BaseException | None) -> None:
        self.end(session, cursor, len(rows) if rows else 0, error, not rows)

    def end_row(self, session: Session, cursor: Any, row: Any, error: BaseException | None) -> None:
        """After `fetchone` or `__next__`."""
        is_row = row is not None
        if not is_row and error is None:
            read = session.reads.get(id(cursor))
            is_row = self.is_null_row(read.rows if read else 0, cursor)
        self.end(session, cursor, int(is_row), error, not is_row)

    def end(
        self, session: Session, cursor: Any, rows: int, error: BaseException | None, is_last: bool
    ) -> None:
        end, key = now(), id(cursor)
        failure = (
            None if error is None and not session.pipelined else self._outcome(session, cursor, error, end)
        )
        if (read := session.reads.get(key)) is not None:
            read.end = end
            read.fetching += end - read.entered
            read.rows += rows
            self._latest = read
            if is_last:
                read.finish(failure)
        elif is_last or session.driver.is_exhausted(cursor):
            session.journal.add_last((SessionState.fetch_ended, session.state, key, rows, failure, end))
        else:
            read = Read()
            read.session, read.key, read.cursor, read.is_interrupted = (
                session,
                key,
                weakref.ref(cursor),
                False,
            )
            read.entered, read.end, read.fetching, read.rows = end, end, 0.0, rows
            session.journal.add((SessionState.fetch_left_rows, session.state, key, read, end))
            session.usual_context = None
            self._latest = session.reads[key] = read

    def _outcome(
        self, session: Session, cursor: Any, error: BaseException | None, end: float
    ) -> Failure | None:
        if error is None or isinstance(error, StopIteration | StopAsyncIteration):
            pipelines.answered_so_far(session)
            return None
        session.status = self.status_after_failure(self._connection_of(cursor), error)
        session.journal.add((SessionState.fetch_failed, session.state, session.status, end))
        first_fetch = None if id(cursor) in session.reads else id(cursor)
        return pipelines.answered(session, error) or session.count_failure(error, cursor=first_fetch)

    def row_by_row(self, fetch: Fetch, timed: Fetch) -> Fetch:
        """`timed` is `fetch` between `begin` and `end_row`. This saves their calls after the first row."""

        def next_row(cursor: Any) -> Any:
            read = self._latest
            if read is None or read.cursor() is not cursor:
                return timed(cursor)
            read.entered = entered = now()
            try:
                row = fetch(cursor)
            except BaseException as error:
                guarded(self.end_row, read.session, cursor, None, error)
                raise
            if row is None:
                guarded(self.end_row, read.session, cursor, None, None)
                return None
            read.end = end = now()
            read.fetching += end - entered
            read.rows += 1
            return row

        return next_row

    def is_null_row(self, rows_before: int, cursor: Any) -> bool:
        """Whether the None just fetched was a row, and not the end."""
        return False

    def status_after_failure(self, connection: Any, error: BaseException) -> int:
        return self._status_of(connection)

    def note_status(self, session: Session, cursor: Any) -> None:
        session.note_status(self._status_of(self._connection_of(cursor)), now())

    def closing(self, cursor: Any) -> None:
        connection = self._connection_of(cursor)
        session = active.tracker.sessions.get(id(connection)) or active.tracker.known_session(connection)
        if session is not None and session.reads and (read := session.reads.get(id(cursor))):
            read.finish()


class InferringReader(Reader):
    """For a driver that cannot say what status a connection has, except with the error at hand."""

    def __init__(
        self, connection_of: Callable[[Any], Any], status_after: Callable[[Any, BaseException | None], int]
    ) -> None:
        super().__init__(connection_of, lambda connection: status_after(connection, None))
        self._status_after = status_after

    def status_after_failure(self, connection: Any, error: BaseException) -> int:
        return self._status_after(connection, error)
