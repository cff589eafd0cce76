"""mysqlclient, imported as MySQLdb."""

from importlib import import_module
from operator import length_hint
from typing import Any

from pooltrace.integrations.common.fetching import patch_fetches, patch_one_row
from pooltrace.integrations.common.hooking import around
from pooltrace.integrations.common.native import around_native
from pooltrace.integrations.mysql.shared import MySQLHooks, target_of
from pooltrace.model.events.reconnects import Opening, begin_opening
from pooltrace.model.events.sessions import Session
from pooltrace.model.targets import Target

_POSITIONAL = ("host", "user", "password", "database", "port", "unix_socket")


class _MySQLClient(MySQLHooks):
    official_instrumentor = "mysqlclient"

    def target(self, connection: Any) -> Target:
        if (known := vars(connection).get("_pooltrace_target")) is not None:
            return known  # type: ignore[no-any-return]
        host, _, transport = connection.get_host_info().partition(" via ")
        port = connection.port if "TCP" in transport else None
        return target_of(host.lower(), port, None, getattr(connection, "db", None))._replace(port=port)

    def status_flags(self, connection: Any) -> None:
        return None

    def has_next_result(self, cursor: Any) -> bool:
        return cursor.connection is not None

    def is_streaming(self, cursor: Any) -> bool:
        return cursor._result is not None


hooks = _MySQLClient()


def _begin_connect(connection: Any, args: Any, kwargs: Any) -> Opening:
    given = dict(zip(_POSITIONAL, args, strict=False)) | kwargs
    host, database = given.get("host") or "localhost", given.get("database") or given.get("db")
    target = target_of(host, given.get("port"), host == "localhost" and given.get("unix_socket"), database)
    if given.get("read_default_file") or given.get("read_default_group"):
        target = Target("mysql")  # Only the open connection can say what the option file named.
    else:
        connection._pooltrace_target = target
    return begin_opening(connection, target, hooks.driver)


def _end_iteration(read: Session, cursor: Any, rows: Any, error: BaseException | None) -> None:
    hooks.reader.end(read, cursor, length_hint(rows), error, True)


def _bare(self: Any, /) -> None: ...


def install() -> None:
    connection = import_module("MySQLdb.connections").Connection
    around(connection, "__init__", _begin_connect, hooks.end_connect)
    around(connection, "query", lambda on, query: hooks.begin_command(on, query), hooks.end_command)
    around(connection, "autocommit", lambda of, on: hooks.begin_autocommit(of, on), hooks.end_command)
    for method in ("commit", "rollback"):
        around_native(connection, method, _bare, hooks.sending(method.upper()), hooks.end_command)
    around_native(connection, "close", _bare, hooks.closed, lambda *_: None)

    cursors, reader = import_module("MySQLdb.cursors"), hooks.reader
    hooks.hook_cursor(cursors.BaseCursor, cursors.BaseCursor)
    patch_fetches(cursors.CursorStoreResultMixIn, reader)
    if "__iter__" in vars(cursors.CursorStoreResultMixIn):  # In older versions, it hands over all the rows.
        around(cursors.CursorStoreResultMixIn, "__iter__", reader.begin, _end_iteration)
    # Otherwise iteration goes through `fetchone`.
    patch_one_row(cursors.CursorUseResultMixIn, "fetchone", reader)
    around(cursors.CursorUseResultMixIn, "fetchmany", reader.begin, reader.end_some)
    around(cursors.CursorUseResultMixIn, "fetchall", reader.begin, reader.end_all)
