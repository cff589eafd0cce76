"""Wrappers for a cursor's fetch methods, shared by the drivers. Those for single rows are kept very short."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from pooltrace.faults import guarded, swallow
from pooltrace.hooks.patching import Function, around, patch
from pooltrace.model import pipelines
from pooltrace.model.reads import NO_READ, Read, read_of
from pooltrace.model.sessions import Session


class Fetching:
    """One driver's way of reading."""

    def __init__(self, session_of: Callable[[Any], Session | None], state_of: Callable[[Any], int]) -> None:
        """Both take a cursor. `state_of` gives the state of its connection."""
        self._session_of = session_of
        self._state_of = state_of
        self.latest = NO_READ  # Saves the look-ups while one cursor is read row by row.

    def find(self, cursor: Any) -> Read:
        try:
            session = self._session_of(cursor)
            read = self.latest = NO_READ if session is None else read_of(session, cursor)
        except Exception:
            swallow()
            return NO_READ
        return read

    def got_none(self, read: Read, cursor: Any) -> None:
        """`fetchone` returned None."""
        read.exhausted()

    def failed(self, read: Read, cursor: Any, error: BaseException) -> None:
        if isinstance(error, StopIteration | StopAsyncIteration):
            read.exhausted()
        else:
            read.session.note_state(self._state_of(cursor), read.start)
            read.finish(pipelines.answered(read.session, error) or read.session.count_failure(error))

    def stopped(self, read: Read, cursor: Any) -> None:
        """A stream has ended or was given up, and only now is the connection's state known."""
        read.session.note_state(self._state_of(cursor), read.start)
        read.exhausted()

    def patch_cursor(self, cursor_class: type) -> None:
        """Patch the fetch methods that the class itself defines."""
        defined = vars(cursor_class)
        for name in ("fetchone", "__next__", "__anext__"):
            if name in defined:
                patch(cursor_class, name, functools.partial(self.one_row, none_ends=name == "fetchone"))
        for name, end in (("fetchmany", self.end_some), ("fetchall", self.end_all)):
            if name in defined:
                around(cursor_class, name, self.begin, end)

    def patch_close(self, cursor_class: type) -> None:
        around(cursor_class, "close", self._closing, lambda *_: None)

    def _closing(self, cursor: Any, _args: Any, _kwargs: Any) -> None:
        session = self._session_of(cursor)
        if session is not None:
            session.results.pop(id(cursor), None)
            if read := session.reads.get(id(cursor)):
                read.finish()

    def begin(self, cursor: Any, _args: Any, _kwargs: Any) -> tuple[Read, float] | None:
        read = self.find(cursor)
        return None if read is NO_READ else (read, read.enter())

    def end_some(
        self, state: tuple[Read, float], cursor: Any, rows: Any, error: BaseException | None
    ) -> None:
        read, entered = state
        read.leave(entered, len(rows) if rows else 0)
        if error is not None:
            self.failed(read, cursor, error)
        elif not rows:
            read.exhausted()

    def end_all(self, state: tuple[Read, float], cursor: Any, rows: Any, error: BaseException | None) -> None:
        self.end_some(state, cursor, rows, error)
        state[0].exhausted()

    def _raised(self, read: Read, entered: float, cursor: Any, error: BaseException) -> None:
        read.leave(entered, 0)
        guarded(self.failed, read, cursor, error)

    def one_row(self, original: Function, none_ends: bool) -> Function:
        """For a method that takes no arguments and returns one row."""

        def fetch(cursor: Any) -> Any:
            read = self.latest
            if read.cursor() is not cursor and (read := self.find(cursor)) is NO_READ:
                return original(cursor)
            entered = read.enter()
            try:
                row = original(cursor)
            except BaseException as error:
                self._raised(read, entered, cursor, error)
                raise
            if row is None and none_ends:
                read.leave(entered, 0)
                guarded(self.got_none, read, cursor)
            else:
                read.leave(entered, 1)
            return row

        async def await_fetch(cursor: Any) -> Any:
            read = self.latest
            if read.cursor() is not cursor and (read := self.find(cursor)) is NO_READ:
                return await original(cursor)
            entered = read.enter()
            try:
                row = await original(cursor)
            except BaseException as error:
                self._raised(read, entered, cursor, error)
                raise
            if row is None and none_ends:
                read.leave(entered, 0)
                guarded(self.got_none, read, cursor)
            else:
                read.leave(entered, 1)
            return row

        return functools.wraps(original)(await_fetch if inspect.iscoroutinefunction(original) else fetch)
