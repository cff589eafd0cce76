"""PyMySQL."""

from typing import Any

from pymysql import connections, cursors  # type: ignore[import-untyped]

from pooltrace.integrations.common.fetching import patch_one_row
from pooltrace.integrations.common.hooking import around, before
from pooltrace.integrations.mysql.shared import MySQLHooks, target_of
from pooltrace.model.targets import Target


class _PyMySQL(MySQLHooks):
    official_instrumentor = "pymysql"

    def target(self, connection: Any) -> Target:
        return target_of(connection.host, connection.port, connection.unix_socket, connection.db)


hooks = _PyMySQL()


def install() -> None:
    connection = connections.Connection
    around(connection, "connect", hooks.begin_connect, hooks.end_connect)
    before(connection, "_force_close", hooks.closed)
    hooks.hook_commands(connection)
    hooks.hook_cursor(cursors.Cursor, cursors.Cursor, cursors.SSCursor)
    around(cursors.SSCursor, "nextset", hooks.begin_next_result, hooks.end_wait)
    # Iteration and the unbuffered `fetchall` go through `fetchone`.
    reader = hooks.reader
    patch_one_row(cursors.Cursor, "fetchone", reader)
    patch_one_row(cursors.SSCursor, "fetchone", reader)
    for cursor in (cursors.Cursor, cursors.SSCursor):
        around(cursor, "fetchmany", reader.begin, reader.end_some)
    around(cursors.Cursor, "fetchall", reader.begin, reader.end_all)
