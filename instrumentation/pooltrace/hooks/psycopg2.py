"""psycopg2, with every connection and cursor class of `extras` or of the application."""

import functools
from collections.abc import Callable, Mapping
from operator import attrgetter
from types import FunctionType
from typing import Any

import psycopg2  # type: ignore[import-untyped]

from pooltrace.faults import guarded, swallow, warn_once
from pooltrace.hooks import libpq
from pooltrace.hooks.composed_sql import text_of
from pooltrace.hooks.native import around_native
from pooltrace.hooks.patching import Function, patch
from pooltrace.hooks.peers import covered_by
from pooltrace.hooks.psycopg2_classes import Subclasses
from pooltrace.hooks.wrappers import Begin, End, surrounded
from pooltrace.model.connects import Connect, begin_connect, connected
from pooltrace.model.reads import Reader
from pooltrace.model.sessions import Call, Driver, Session, sessions
from pooltrace.model.targets import Target

_extensions = psycopg2.extensions
_BEGUN = _extensions.STATUS_BEGIN
_NO_BATCH = object()

DRIVER = Driver(
    error_code=lambda error: getattr(error, "pgcode", None),
    is_exhausted=lambda cursor: 0 < cursor.rowcount <= cursor.rownumber and cursor.name is None,
)


def target_of(dsn: Any, settings: Mapping[str, Any]) -> Target:
    try:
        parsed = _extensions.parse_dsn(dsn) if dsn else {}
    except (psycopg2.Error, TypeError, ValueError):
        return Target(libpq.SYSTEM)
    given = {"dbname" if key == "database" else key: value for key, value in settings.items() if value}
    return libpq.target_of_settings(parsed | given)


def session_of(connection: Any) -> Session:
    return sessions.get(id(connection)) or _new_session(connection)


def _new_session(connection: Any) -> Session:
    if connection.closed:
        session = connected(connection, DRIVER, Target(libpq.SYSTEM), None)
        session.muted = True
        return session
    if not isinstance(connection, _connections.plain):
        warn_once(
            "pooltrace cannot see the statements of a psycopg2 connection that is older than the agent "
            "or comes from a factory function; their time counts as idle"
        )
    info = connection.info
    return connected(connection, DRIVER, libpq.target_of_connection(info), info.backend_pid)


def _begin_execute(cursor: Any, query: Any, vars_list: Any = _NO_BATCH) -> Call | None:
    session = sessions.get(id(cursor.connection)) or _new_session(cursor.connection)
    if session.muted:
        return None
    statement = session.book.statement(query if type(query) is str else text_of(query))
    if vars_list is not _NO_BATCH:
        statement = statement.as_batch(len(vars_list) if type(vars_list) in (list, tuple) else None)
    if type(cursor).__name__ == "TracedCursorFactory":
        statement = covered_by("psycopg2", statement)
    return session.begin(statement, cursor)


def _end_execute(call: Call, cursor: Any, _result: Any, error: BaseException | None) -> None:
    call[0].end(call, cursor.connection.info.transaction_status, error)


def _begin_command(connection: Any, sql: str | bytes) -> Call | None:
    session = sessions.get(id(connection)) or _new_session(connection)
    return None if session.muted else session.begin(session.book.statement(sql))


def _end_command(call: Call, connection: Any, _result: Any, error: BaseException | None) -> None:
    call[0].end(call, connection.info.transaction_status, error)


def _ending(sql: str) -> Begin:
    """psycopg2 sends nothing unless it has begun a transaction itself."""
    return lambda connection: _begin_command(connection, sql) if connection.status == _BEGUN else None


def _ending_two_phase(sql: str) -> Begin:
    return lambda connection: _begin_command(
        connection, sql if connection.status == _BEGUN else f"{sql} PREPARED ?"
    )


def _copying(direction: str) -> Begin:
    def begin(cursor: Any, table: Any) -> Call | None:
        return _begin_command(
            cursor.connection, 'COPY "{}" {}'.format(str(table).replace('"', '""'), direction)
        )

    return begin


def _hooks(
    table: dict[str, tuple[Function, Begin]], end: End, **other_ends: End
) -> dict[str, Callable[[type], None]]:
    def hook(name: str, like: Function, begin: Begin, end: End, owner: type) -> None:
        if type(getattr(owner, name)) is FunctionType and name not in vars(owner):
            patch(owner, name, lambda original: _around_override(original, like, begin, end))
        else:
            around_native(owner, name, like, begin, end)

    return {
        name: functools.partial(hook, name, like, begin, other_ends.get(name, end))
        for name, (like, begin) in table.items()
    }


def _around_override(original: Function, like: Function, begin: Begin, end: End) -> Any:
    """The application names its parameters as it pleases, so `begin` gets them by their position."""
    theirs, ours = (each.__code__.co_varnames[: each.__code__.co_argcount] for each in (original, like))
    wanted = [
        ours.index(name)
        for name in begin.__code__.co_varnames[1 : begin.__code__.co_argcount]
        if name in ours
    ]

    @functools.wraps(original)
    def anonymous(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return original(self, *args, **kwargs)

    def begin_by_position(owner: Any, args: Any, kwargs: Any) -> Any:
        given = [
            owner,
            *args,
            *(kwargs.get(name) for name in (theirs + ours[len(theirs) :])[len(args) + 1 :]),
        ]
        return begin(owner, *(given[position] for position in wanted))

    del anonymous.__wrapped__
    return functools.wraps(original)(surrounded(anonymous, begin_by_position, end))


_reader = Reader(attrgetter("connection"), attrgetter("info.transaction_status"))


def _bare(self: Any, /) -> None: ...
def _any(self: Any, /, *args: Any, **kwargs: Any) -> None: ...


_cursors = Subclasses(
    _extensions.cursor,
    _hooks(
        {
            "execute": (lambda self, query, vars=None: None, _begin_execute),
            "executemany": (lambda self, query, vars_list: None, _begin_execute),
            "callproc": (
                lambda self, procname, /, *args: None,
                lambda cursor, procname: _begin_execute(cursor, f"SELECT * FROM {procname}(?)"),
            ),
            "copy_expert": (
                lambda self, sql, *args, **kwargs: None,
                lambda cursor, sql: _begin_command(cursor.connection, text_of(sql)),
            ),
            "copy_from": (lambda self, file, table, *args, **kwargs: None, _copying("FROM STDIN")),
            "copy_to": (lambda self, file, table, *args, **kwargs: None, _copying("TO STDOUT")),
        },
        _end_execute,
    ),
)
_connections = Subclasses(
    _extensions.connection,
    _hooks(
        {
            "commit": (_bare, _ending("COMMIT")),
            "set_isolation_level": (_any, _ending("ROLLBACK")),
            "rollback": (_bare, _ending("ROLLBACK")),
            "reset": (_bare, lambda connection: _begin_command(connection, "DISCARD ALL")),
            "tpc_begin": (_any, lambda connection: _begin_command(connection, "BEGIN")),
            "tpc_prepare": (_bare, lambda connection: _begin_command(connection, "PREPARE TRANSACTION ?")),
            "tpc_commit": (_any, _ending_two_phase("COMMIT")),
            "tpc_rollback": (_any, _ending_two_phase("ROLLBACK")),
            "close": (_bare, lambda connection: sessions.get(id(connection))),
        },
        _end_command,
        close=lambda session, *_: session.closed(),
    ),
)


def _choosing_cursor(original: Function) -> Function:
    @functools.wraps(original)
    def cursor(self: Any, name: Any = None, cursor_factory: Any = None, *args: Any, **kwargs: Any) -> Any:
        try:
            chosen = self.cursor_factory if cursor_factory is None else cursor_factory
            cursor_factory = _cursors.plain if chosen is None else _cursors.replacing(chosen)
        except Exception:
            swallow()
        return original(self, name, cursor_factory, *args, **kwargs)

    return cursor


def _begin_connect(dsn: Any) -> tuple[Connect | None]:
    return (begin_connect(target_of(dsn, {}), DRIVER),)


def _end_connect(
    begun: tuple[Connect | None], _dsn: Any, connection: Any, error: BaseException | None
) -> None:
    try:
        if isinstance(connection, _extensions.connection):
            session_of(connection)
    finally:
        if begun[0] is not None:
            begun[0].end(error)


def _connecting(original: Function) -> Function:
    def connect(dsn: Any, factory: Any, kwargs: Any) -> Any:
        chosen = (
            _connections.plain if factory is None else guarded(_connections.replacing, factory) or factory
        )
        return original(dsn, connection_factory=chosen, **kwargs)

    timed = surrounded(connect, _begin_connect, _end_connect)

    @functools.wraps(original)
    def _connect(dsn: Any, connection_factory: Any = None, *args: Any, **kwargs: Any) -> Any:
        # Asynchronous and replication connections do their work outside the calls that start it.
        replicates = isinstance(connection_factory, type) and issubclass(
            connection_factory, psycopg2._psycopg.ReplicationConnection
        )
        if args or any(kwargs.values()) or replicates:
            return original(dsn, connection_factory, *args, **kwargs)
        return timed(dsn, connection_factory, kwargs)

    return _connect


def install() -> None:
    _connections.install()
    _cursors.install()
    cursor = _cursors.plain
    for method in ("fetchone", "__next__"):
        around_native(cursor, method, _bare, _reader.begin, _reader.end_row)
    around_native(cursor, "fetchmany", lambda self, size=None: None, _reader.begin, _reader.end_some)
    around_native(cursor, "fetchall", _bare, _reader.begin, _reader.end_all)
    around_native(cursor, "close", _bare, _reader.closing, lambda *_: None)
    patch(_connections.plain, "cursor", _choosing_cursor)
    patch(psycopg2, "_connect", _connecting)
