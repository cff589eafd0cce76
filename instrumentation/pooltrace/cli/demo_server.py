"""Checks the server that `pooltrace demo --dsn` was given, without ever showing its password."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict

from pooltrace.cli.errors import CommandError

_CONNECT_SECONDS = 5
_UNREACHABLE = 1


def check_reachable(dsn: str) -> None:
    try:
        settings = conninfo_to_dict(dsn)
    except (psycopg.Error, UnicodeError):
        settings = {}
    if not settings:
        raise CommandError(
            "--dsn is not a PostgreSQL address; write it like postgresql://user:password@host/database"
        )
    try:
        psycopg.connect(dsn, connect_timeout=settings.get("connect_timeout") or _CONNECT_SECONDS).close()
    except (psycopg.Error, UnicodeError) as error:
        raise CommandError(f"cannot connect to the server in --dsn: {_reason(error)}", _UNREACHABLE) from None


def _reason(error: Exception) -> str:
    """Without anything quoted: an unescaped password is parsed into the host, port or database."""
    first_line = str(error).partition("\n")[0]
    reason = re.sub(r"""\s*["'].*["']""", "", first_line.rpartition("failed: ")[2])
    return " ".join(reason.split()) or type(error).__name__
