"""PyMySQL."""

from typing import Any

from pymysql import connections, cursors  # type: ignore[import-untyped]

from pooltrace.hooks.fetching import patch_one_row
from pooltrace.hooks.mysql_family import Family, target_of
from pooltrace.hooks.patching import around, before
from pooltrace.model.targets import Target


class _PyMySQL(Family):
    peer = "pymysql"

    def target(self, connection: Any) -> Target:
        return target_of(connection.host, connection.port, connection.unix_socket, connection.db)


family = _PyMySQL()


def install() -> None:
    connection = connections.Connection
    around(connection, "connect", family.begin_connect, family.end_connect)
    before(connection, "_force_close", family.closed)
    family.hook_commands(connection)
    family.hook_cursor(cursors.Cursor, cursors.Cursor, cursors.SSCursor)
    around(cursors.SSCursor, "nextset", family.begin_next_result, family.end_wait)
    # Iteration and the unbuffered `fetchall` go through `fetchone`.
    reader = family.reader
    patch_one_row(cursors.Cursor, "fetchone", reader, buffered=True)
    patch_one_row(cursors.SSCursor, "fetchone", reader, buffered=False)
    for cursor in (cursors.Cursor, cursors.SSCursor):
        around(cursor, "fetchmany", reader.begin, reader.end_some)
    around(cursors.Cursor, "fetchall", reader.begin, reader.end_all)
