"""psycopg 3, sync and async."""

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pooltrace.hooks import libpq
from pooltrace.hooks.composed_sql import text_of
from pooltrace.hooks.fetching import Fetching
from pooltrace.hooks.patching import Begin, argument, around, patch, surrounded
from pooltrace.hooks.peers import covered_by
from pooltrace.hooks.streaming import as_block, streamed
from pooltrace.model import pipelines
from pooltrace.model.activities import ACTIVE, BROKEN, IDLE
from pooltrace.model.connects import Connect, begin_connect, connected
from pooltrace.model.reads import Read
from pooltrace.model.sessions import Call, Driver, Session, sessions
from pooltrace.model.targets import Target

_PEER_CURSORS = ("TracedCursorFactory", "TracedCursorAsyncFactory")
_SERVER_CURSORS = (psycopg.ServerCursor, psycopg.AsyncServerCursor)


def _is_exhausted(cursor: Any) -> bool:
    # Streams and server cursors do not know their row count, and the upkeep thread must not call libpq.
    return 0 < cursor._rowcount <= cursor._pos and not isinstance(cursor, _SERVER_CURSORS)


DRIVER = Driver(
    error_code=lambda error: getattr(error, "sqlstate", None),
    is_exhausted=_is_exhausted,
    has_answer=lambda cursor: cursor.pgresult is not None or cursor.rowcount > 0,
)


def target_of(conninfo: Any, settings: dict[str, Any]) -> Target:
    try:
        parsed = conninfo_to_dict(conninfo) if isinstance(conninfo, str) else {}
    except (psycopg.Error, ValueError):
        return Target(libpq.SYSTEM)
    return libpq.target_of_settings(
        parsed | {key: value for key, value in settings.items() if value is not None}
    )


def session_of(connection: Any) -> Session:
    return sessions.get(id(connection)) or _new_session(connection)


def _new_session(connection: Any) -> Session:
    if connection.closed:
        session = connected(connection, DRIVER, Target(libpq.SYSTEM), None)
        session.muted = True
        return session
    return connected(
        connection, DRIVER, libpq.target_of_connection(connection.info), connection.info.backend_pid
    )


def _begin_connect(_class: Any, args: Any, kwargs: Any) -> tuple[Connect | None]:
    return (begin_connect(target_of(argument(args, kwargs, 0, "conninfo"), kwargs), DRIVER),)


def _end_connect(
    begun: tuple[Connect | None], _class: Any, connection: Any, error: BaseException | None
) -> None:
    try:
        if error is None:
            session_of(connection)
    finally:
        if begun[0] is not None:
            begun[0].end(error)


def _begin_execute(
    cursor: Any, args: Any, kwargs: Any, name: str = "query", batch: bool = False, peer: bool = True
) -> Call | None:
    session = sessions.get(id(cursor._conn)) or _new_session(cursor._conn)
    if session.muted:
        return None
    statement = session.book.statement(text_of(args[0] if args else kwargs.get(name, "")))
    if batch:
        rows = argument(args, kwargs, 1, "params_seq")
        statement = statement.as_batch(len(rows) if type(rows) in (list, tuple) else None)
    if peer and type(cursor).__name__ in _PEER_CURSORS:
        statement = covered_by("psycopg", statement)
    return session.begin(statement, cursor)


def _end_execute(call: Call, cursor: Any, _result: Any, error: BaseException | None) -> None:
    connection = cursor._conn
    if connection._pipeline is None:
        call[0].end(call, connection.pgconn.transaction_status, error)
    else:
        pipelines.sent(call, cursor, connection.pgconn.transaction_status)
        if error is not None:
            pipelines.answered(call[0], error)


def _sending(sql_for: Callable[[Any, Any], str | None]) -> Begin:
    """For a method that sends a command of its own. `sql_for` gives None where it sends nothing."""

    def begin(owner: Any, args: Any, _kwargs: Any) -> Call | None:
        connection = getattr(owner, "_conn", owner)
        session = sessions.get(id(connection)) or _new_session(connection)
        if session.muted:
            return None
        sql = sql_for(owner, args)
        return None if sql is None else session.begin(session.book.statement(sql))

    return begin


def _end_command(call: Call, owner: Any, _result: Any, error: BaseException | None) -> None:
    session = call[0]
    state = getattr(owner, "_conn", owner).pgconn.transaction_status
    if session.pipelined and (error is not None or state != ACTIVE):
        pipelines.end_command(call, state, error)
    else:
        session.end(call, state, error)


def _unless_idle(sql: str) -> Begin:
    def sql_for(connection: Any, _args: Any) -> str | None:
        sends = connection.pgconn.transaction_status != IDLE and not connection._num_transactions
        return sql if sends and not connection._tpc else None

    return _sending(sql_for)


def _two_phase(ending: str) -> Begin:
    # Unless it was prepared, a two-phase transaction ends like any other.
    return _sending(
        lambda connection, _: ending if connection._tpc and not connection._tpc[1] else f"{ending} PREPARED ?"
    )


def _entering(transaction: Any, _args: Any) -> str:
    return "BEGIN" if transaction.pgconn.transaction_status == IDLE else "SAVEPOINT ?"


def _leaving(transaction: Any, args: Any) -> str | None:
    if transaction.pgconn.transaction_status == BROKEN:
        return None
    if argument(args, {}, 1, "") is not None or transaction.force_rollback:
        return "ROLLBACK" if transaction._outer_transaction else "ROLLBACK TO SAVEPOINT ?"
    return "COMMIT" if transaction._outer_transaction else "RELEASE SAVEPOINT ?"


def _begin_sync(pipeline: Any, _args: Any, _kwargs: Any) -> tuple[Session, float] | None:
    session = session_of(pipeline._conn)
    # `executemany` has a pipeline of its own, inside a call that is timed already.
    return None if session.muted or session.calls else (session, pipelines.begin_wait(session))


def _end_sync(begun: tuple[Session, float], pipeline: Any, _result: Any, error: BaseException | None) -> None:
    pipelines.end_wait(*begun, pipeline.pgconn.transaction_status, error)


def _session_if_known(connection: Any, _args: Any = None, _kwargs: Any = None) -> Session | None:
    return sessions.get(id(connection))


def _end_close(session: Session, connection: Any, _result: Any, _error: BaseException | None) -> None:
    if connection.closed:  # With `close_returns` it has gone back to its pool instead.
        session.closed()


class _Fetching(Fetching):
    def got_none(self, read: Read, cursor: Any) -> None:
        if cursor._pos > read.rows and cursor._row_factory is not psycopg.rows.tuple_row:
            read.rows += 1  # `scalar_row` gives None for a NULL.
        else:
            read.exhausted()


_fetching = _Fetching(
    session_of=lambda cursor: sessions.get(id(cursor._conn)),
    state_of=lambda cursor: cursor._conn.pgconn.transaction_status,
)


def install() -> None:
    for connection in (psycopg.Connection, psycopg.AsyncConnection):
        around(connection, "connect", _begin_connect, _end_connect)
        # Reached by a `connect` that was imported by name before we came.
        around(connection, "_connect_attempt", _begin_connect, _end_connect, optional=True)
        around(connection, "commit", _unless_idle("COMMIT"), _end_command)
        around(connection, "rollback", _unless_idle("ROLLBACK"), _end_command)
        around(connection, "tpc_begin", _sending(lambda *_: "BEGIN"), _end_command)
        around(connection, "tpc_prepare", _sending(lambda *_: "PREPARE TRANSACTION ?"), _end_command)
        around(connection, "tpc_commit", _two_phase("COMMIT"), _end_command)
        around(connection, "tpc_rollback", _two_phase("ROLLBACK"), _end_command)
        around(connection, "close", _session_if_known, _end_close)
    patch(psycopg, "connect", _rebound_connect)

    for cursor in (psycopg.Cursor, psycopg.AsyncCursor):
        around(cursor, "execute", _begin_execute, _end_execute)
        around(cursor, "executemany", partial(_begin_execute, batch=True), _end_execute)
        patch(
            cursor,
            "stream",
            lambda original: streamed(original, partial(_begin_execute, peer=False), _end_execute, _fetching),
        )
        patch(
            cursor,
            "copy",
            lambda original: as_block(
                original, partial(_begin_execute, name="statement", peer=False), _end_execute
            ),
        )
    for server_cursor in _SERVER_CURSORS:
        around(server_cursor, "execute", _begin_execute, _end_execute)
    for any_cursor in (psycopg.Cursor, psycopg.AsyncCursor, *_SERVER_CURSORS):
        _fetching.patch_cursor(any_cursor)
    for closing in (psycopg.Cursor, psycopg.AsyncCursor):  # Server cursors call these too.
        _fetching.patch_close(closing)

    for transaction, pipeline, enter, leave in (
        (psycopg.Transaction, psycopg.Pipeline, "__enter__", "__exit__"),
        (psycopg.AsyncTransaction, psycopg.AsyncPipeline, "__aenter__", "__aexit__"),
    ):
        around(transaction, enter, _sending(_entering), _end_command)
        around(transaction, leave, _sending(_leaving), _end_command)
        around(pipeline, "sync", _begin_sync, _end_sync)
        around(pipeline, leave, _begin_sync, _end_sync)


def _rebound_connect(original: Any) -> Any:
    """`psycopg.connect` was bound to the class at import, before the class was patched."""
    if type(original) is MethodType:
        return psycopg.Connection.connect
    return surrounded(
        original,
        lambda first, args, kwargs: _begin_connect(None, (first, *args) if first else args, kwargs),
        _end_connect,
    )
