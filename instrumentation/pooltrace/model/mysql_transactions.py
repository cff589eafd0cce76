"""Whether a MySQL session is in a transaction, worked out from its statements.

The server says so with every answer, but the drivers drop that after rows or an error, or never show it.
"""

import re
from functools import lru_cache

from pooltrace.model.activities import IDLE, IN_TRANSACTION
from pooltrace.model.statements import Statement


def _starting_with(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"[\s(]*(?:{pattern})\b", re.IGNORECASE | re.DOTALL)


_BEGINS = _starting_with(
    r"begin(?!\s+not)|start\s+transaction|xa\s+(?:start|begin)|(?:commit|rollback).*and\s+chain"
)
_ENDS = _starting_with(
    r"commit|rollback(?!.*\bto\b)|xa\s+(?:commit|rollback)|(?:create|drop)(?!\s+(?:temporary|prepare))"
    r"|alter|truncate|rename|grant|revoke|analyze\s+table|optimize|repair|check|flush|lock"
)
_WRITES = _starting_with(r"insert|update|delete|replace|load|call|table|lock\s+tables?|\w+\s+temporary")
_MAY_READ = _starting_with("select|with|explain")
_NO_TABLE = {"select", "explain", "batch", "dual"}
_SETS_AUTOCOMMIT = _starting_with(r"set\b.*\bautocommit")

# The statement never ran: it could not be parsed, was not allowed, or names what does not exist.
_NOT_RUN = {"1044", "1046", "1049", "1064", "1065", "1142", "1146", "1149"}
_DEADLOCK = "1213"


@lru_cache(maxsize=1024)
def status_after(statement: Statement, status: int, autocommit: bool, error_code: str | None = None) -> int:
    """`status` is the one before the statement, and `autocommit` the setting after it."""
    if error_code in _NOT_RUN:
        return status
    if error_code == _DEADLOCK:
        return IDLE
    names_table = not _NO_TABLE.issuperset(statement.summary.lower().split())
    for part in statement.text.split(";"):
        if _BEGINS.match(part):
            status = status if error_code else IN_TRANSACTION
        elif _ENDS.match(part) or (autocommit and _SETS_AUTOCOMMIT.match(part)):
            status = IDLE
        if not autocommit and (_WRITES.match(part) or (names_table and _MAY_READ.match(part))):
            status = IN_TRANSACTION
    return status
