"""Sorts exceptions into the few kinds that need different remedies. Messages quote values: none is kept."""

import errno
from typing import NamedTuple

from pooltrace.model.targets import exportable
from pooltrace.telemetry import names
from pooltrace.telemetry.records import Value

ERROR_KINDS = (
    "pool_acquire_timeout",
    "connect_timeout",
    "connect_error",
    "db_lock_timeout",
    "db_statement_timeout",
    "deadlock",
    "network_error",
    "commit_outcome_unknown",
    "cancelled",
    "sql_error",
)

# MySQL's numbers for a connection that is gone.
CONNECTION_LOST = ("1053", "1927", "2006", "2013", "2055", "4031")
# SQLSTATEs have five characters and MySQL's numbers four, so one table serves both.
_KINDS_BY_CODE = {
    "55P03": "db_lock_timeout",
    "57014": "db_statement_timeout",
    "25P04": "db_statement_timeout",
    "40P01": "deadlock",
    "1205": "db_lock_timeout",
    "3572": "db_lock_timeout",
    "3024": "db_statement_timeout",
    "1969": "db_statement_timeout",
    "1213": "deadlock",
    "1317": "cancelled",
    "SQLITE_BUSY": "db_lock_timeout",
    **dict.fromkeys(("08000", "08003", "08006", "57P01", "57P02", "57P05", "25P03"), "network_error"),
    **dict.fromkeys(CONNECTION_LOST, "network_error"),
}
# The server ended the session for being idle, so it had rolled back before any commit was sent.
_CLOSED_WHILE_IDLE = ("25P03", "4031")
_WORDS_FOR_TIMEOUT = ("timeout expired", "timed out", f"error: {errno.ETIMEDOUT}", f"' ({errno.ETIMEDOUT})")


class Failure(NamedTuple):
    type: str
    code: str | None
    kind: str

    @property
    def metric_attributes(self) -> dict[str, Value]:
        return {names.ERROR_TYPE: self.type, **({names.STATUS_CODE: self.code} if self.code else {})}

    @property
    def attributes(self) -> dict[str, Value]:
        return {**self.metric_attributes, names.ERROR_KIND: self.kind}


def type_name(error: BaseException) -> str:
    kind = type(error)
    return exportable(
        kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    )


def is_cancellation(error: BaseException) -> bool:
    """Task cancellation, Ctrl-C, a closed generator, a killed greenlet."""
    return not isinstance(error, Exception)


def is_timeout(error: BaseException) -> bool:
    """Drivers that wrap a socket's timeout keep it as the context; the C libraries only say so."""
    chain = (error, error.__cause__ or error.__context__)
    if any("timeout" in type(each).__name__.lower() for each in chain):
        return True
    message = str(error)
    return any(words in message for words in _WORDS_FOR_TIMEOUT)


def statement_failure(error: BaseException, code: str | None, broken: bool, commit_sent: bool) -> Failure:
    kind = _KINDS_BY_CODE.get(code or "")
    if is_cancellation(error) or (code == "57014" and "user request" in str(error)):
        kind = "cancelled"
    elif code is None and type(error).__name__ == "TimeoutError":
        kind = "db_statement_timeout"  # The driver's own limit.
    elif broken and "query_wait_timeout" in str(error):
        kind = "pool_acquire_timeout"  # PgBouncer had no server connection to give.
    elif kind is None:
        kind = "network_error" if broken else "sql_error"
    unanswered = (
        code not in _CLOSED_WHILE_IDLE if kind == "network_error" else code is None and kind != "sql_error"
    )
    if commit_sent and unanswered:
        kind = "commit_outcome_unknown"
    return Failure(type_name(error), code, kind)


def connect_failure(error: BaseException, code: str | None) -> Failure:
    kind = (
        "cancelled" if is_cancellation(error) else "connect_timeout" if is_timeout(error) else "connect_error"
    )
    return Failure(type_name(error), code, kind)
