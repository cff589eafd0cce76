"""What PyMySQL, aiomysql and mysqlclient have in common: their cursors work alike."""

import sys
from operator import attrgetter
from typing import Any

from pooltrace.integrations.common import other_instrumentors
from pooltrace.integrations.common.composed_sql import text_of
from pooltrace.integrations.common.hooking import Begin, around
from pooltrace.integrations.common.proxies import known_session, unproxied
from pooltrace.integrations.mysql.errors import error_code
from pooltrace.model import waits
from pooltrace.model.activities import BROKEN, IDLE, IN_TRANSACTION
from pooltrace.model.connects import connected
from pooltrace.model.errors import CONNECTION_LOST
from pooltrace.model.mysql_transactions import state_after
from pooltrace.model.reads import InferringReader
from pooltrace.model.reconnects import Opening, begin_opening, end_opening
from pooltrace.model.sessions import Call, Driver, Session, sessions
from pooltrace.model.targets import Target, intended_target

_IN_TRANSACTION_FLAG = 1
_MORE_RESULTS_FLAG = 8
_NO_BATCH = object()
_OFFICIAL_BASE = "opentelemetry.instrumentation.dbapi"
_modules = sys.modules


def target_of(host: Any, port: Any, unix_socket: Any, database: Any) -> Target:
    name = database.decode(errors="replace") if isinstance(database, bytes) else database
    if unix_socket:
        return intended_target("mysql", unix_socket, None, name)
    return intended_target("mysql", host or "localhost", port or 3306, name)


class MySQLHooks:
    """One driver. Its subclass says where the driver keeps things."""

    official_instrumentor = ""
    connection_attribute = "connection"  # Of a cursor.

    def __init__(self) -> None:
        self.connection_of = attrgetter(self.connection_attribute)
        self.driver = Driver(error_code, self.is_exhausted)
        self.reader = InferringReader(
            lambda cursor: unproxied(self.connection_of(cursor)), self._state_after_fetch
        )
        self._official_module = f"opentelemetry.instrumentation.{self.official_instrumentor}"

    def target(self, connection: Any) -> Target:
        raise NotImplementedError

    def is_open(self, connection: Any) -> bool:
        return bool(connection.open)

    def is_exhausted(self, cursor: Any) -> bool:
        return cursor._rows is not None and cursor.rownumber >= len(cursor._rows)

    def has_next_result(self, cursor: Any) -> bool:
        return cursor._result is not None and bool(cursor._result.has_next)

    def is_streaming(self, cursor: Any) -> bool:
        return cursor._result is not None and bool(cursor._result.unbuffered_active)

    def status_flags(self, connection: Any) -> int | None:
        """Those that came with the last answer, where the driver kept them."""
        result = connection._result
        return connection.server_status if result is None else result.server_status  # type: ignore[no-any-return]

    def session_of(self, connection: Any) -> Session:
        return sessions.get(id(connection)) or self._new_session(connection)

    def _new_session(self, connection: Any) -> Session:
        if (inner := unproxied(connection)) is not connection:
            return self.session_of(inner)
        if not self.is_open(connection):
            session = connected(connection, self.driver, Target("mysql"), None)
            session.muted = True
            return session
        system = "mariadb" if "mariadb" in connection.get_server_info().lower() else "mysql"
        target = self.target(connection)._replace(system=system)
        return connected(connection, self.driver, target, connection.thread_id())

    def begin_connect(self, connection: Any) -> Opening:
        return begin_opening(connection, self.target(connection), self.driver)

    def end_connect(
        self, opening: Opening, connection: Any, _result: Any, error: BaseException | None
    ) -> None:
        try:
            if error is None:
                self.session_of(connection).backend_id = connection.thread_id()
        finally:
            end_opening(opening, error)

    def begin_execute(self, cursor: Any, query: Any, batch: Any = _NO_BATCH) -> Call | None:
        connection = self.connection_of(cursor)
        if connection is None:
            return None
        session = sessions.get(id(connection)) or self._new_session(connection)
        if session.muted or session.calls:  # `executemany` calls `execute`, and that calls `query`.
            return None
        statement = session.book.statement(query if type(query) is str else text_of(query))
        if batch is not _NO_BATCH:
            statement = statement.as_batch(len(batch) if type(batch) in (list, tuple) else None)
        if _OFFICIAL_BASE in _modules and other_instrumentors.is_in_span_of(self._official_module):
            statement = other_instrumentors.covered_by(self.official_instrumentor, statement)
        return session.begin(statement, cursor)

    def end_execute(self, call: Call, cursor: Any, _result: Any, error: BaseException | None) -> None:
        connection = self.connection_of(cursor) or call[0].connection
        call[0].end(call, self._state_after(call, connection, error), error)
        if (
            cursor.description is None
        ):  # These drivers let a caller fetch after an INSERT, and that is no read.
            call[0].results.pop(id(cursor), None)

    def _begin_many(self, cursor: Any, query: Any, args: Any) -> Call | None:
        empty = args is None or (type(args) in (list, tuple) and not args)  # Nothing is sent.
        return None if empty else self.begin_execute(cursor, query, args)

    def _begin_procedure(self, cursor: Any, procname: Any) -> Call | None:
        name = procname.decode(errors="replace") if isinstance(procname, bytes) else str(procname)
        self.reader.closing(cursor)
        if call := self.begin_execute(cursor, "CALL `{}`(?)".format(name.replace("`", "``"))):
            # The driver fetches for itself while it sets the arguments.
            call[0].results.pop(id(cursor), None)
        return call

    def _end_procedure(self, call: Call, cursor: Any, _result: Any, error: BaseException | None) -> None:
        self.end_execute(call, cursor, None, error)
        call[0].results[id(cursor)] = call

    def begin_command(self, connection: Any, sql: Any) -> Call | None:
        session = sessions.get(id(connection)) or self._new_session(connection)
        if session.muted or session.calls:
            return None
        return session.begin(session.book.statement(sql if type(sql) is str else text_of(sql)))

    def sending(self, sql: str) -> Begin:
        return lambda connection: self.begin_command(connection, sql)

    def end_command(self, call: Call, connection: Any, _result: Any, error: BaseException | None) -> None:
        call[0].end(call, self._state_after(call, connection, error), error)

    def begin_autocommit(self, connection: Any, value: Any) -> Call | None:
        """Switching it on commits. Otherwise it is a framework's way to begin, and no statement of note."""
        session = sessions.get(id(connection))
        if value and session is not None and session.state == IN_TRANSACTION and self.is_open(connection):
            return None if connection.get_autocommit() else self.begin_command(connection, "COMMIT")
        return None

    def _state_after(self, call: Call, connection: Any, error: BaseException | None) -> int:
        code = None
        if error is not None:
            if self._is_lost(connection, error):
                return BROKEN
            if (code := error_code(error)) is None:  # Nothing was sent.
                return call[0].state
        elif (flags := self.status_flags(connection)) is not None and not flags & _MORE_RESULTS_FLAG:
            return IN_TRANSACTION if flags & _IN_TRANSACTION_FLAG else IDLE
        return state_after(call[1], call[0].state, connection.get_autocommit(), code)

    def _is_lost(self, connection: Any, error: BaseException) -> bool:
        return error_code(error) in CONNECTION_LOST or not self.is_open(connection)

    def _state_after_fetch(self, connection: Any, error: BaseException | None) -> int:
        session = sessions.get(id(connection))
        if session is None or (error is not None and self._is_lost(connection, error)):
            return BROKEN
        return session.state

    def begin_next_result(self, cursor: Any) -> waits.Wait | None:
        return self._begin_wait(cursor) if self.has_next_result(cursor) else None

    def _begin_close(self, cursor: Any) -> waits.Wait | None:
        """Closing an unbuffered cursor receives the rest of its rows."""
        self.reader.closing(cursor)
        return self._begin_wait(cursor) if self.is_streaming(cursor) else None

    def _begin_wait(self, cursor: Any) -> waits.Wait | None:
        session = known_session(self.connection_of(cursor))
        return None if session is None or session.muted or session.calls else waits.begin_wait(session)

    def end_wait(self, wait: waits.Wait, cursor: Any, moved_on: Any, error: BaseException | None) -> None:
        session = wait[0]
        waits.end_wait(wait, self._state_after_fetch(session.connection, error), error)
        if moved_on and cursor.description:
            waits.another_result(session, cursor)

    def closed(self, connection: Any) -> None:
        if (session := sessions.get(id(connection))) is not None:
            session.closed()

    def hook_cursor(self, cursor: type, *closers: type) -> None:
        """All but the fetches. `closers` are the classes that define a `close`."""
        around(cursor, "execute", self.begin_execute, self.end_execute)
        around(cursor, "executemany", self._begin_many, self.end_execute)
        around(cursor, "callproc", self._begin_procedure, self._end_procedure)
        around(cursor, "nextset", self.begin_next_result, self.end_wait)
        for closer in closers:
            around(closer, "close", self._begin_close, self.end_wait)

    def hook_commands(self, connection: type) -> None:
        """For the drivers written in Python."""
        around(connection, "query", self.begin_command, self.end_command)
        around(connection, "autocommit", self.begin_autocommit, self.end_command)
        for method in ("begin", "commit", "rollback"):
            around(connection, method, self.sending(method.upper()), self.end_command)
