"""Cuts sanitised text into statements and words, and tells SQL from other text."""

import re
from functools import cache
from typing import NamedTuple

from pooltrace.sql.sanitise import QUOTED_NAME, Sanitised


def keywords(words: str) -> frozenset[str]:
    return frozenset(words.split())


_VERBS = keywords(
    """ABORT ALTER ANALYSE ANALYZE ATTACH BEGIN CALL CHECK CHECKPOINT CHECKSUM CLOSE CLUSTER COMMENT COMMIT
    COPY CREATE DEALLOCATE DECLARE DELETE DESC DESCRIBE DETACH DISCARD DO DROP END EXEC EXECUTE EXPLAIN FETCH
    FLUSH GRANT HANDLER IMPORT INSERT KILL LISTEN LOAD LOCK MERGE MOVE NOTIFY OPTIMIZE PRAGMA PREPARE PURGE
    REASSIGN REFRESH REINDEX RELEASE RENAME REPAIR REPLACE RESET REVOKE ROLLBACK SAVEPOINT SECURITY SELECT SET
    SHOW START TABLE TRUNCATE UNLISTEN UNLOCK UPDATE UPSERT USE VACUUM VALUES WITH XA"""
)
_AFTER_A_VERB = '(;*?"`'


class Statement(NamedTuple):
    """Tokens from the verb on. A dotted name is one token."""

    tokens: list[str]
    upper: list[str]

    def word(self, index: int) -> str:
        return self.upper[index] if index < len(self.upper) else ""

    def tail(self, start: int) -> "Statement":
        return Statement(self.tokens[start:], self.upper[start:])


def is_name(token: str) -> bool:
    return token[:1].isalnum() or (len(token) > 1 and token[0] in '"`[') or token[:1] == "_"


def split_statements(sanitised: Sanitised) -> tuple[Sanitised, list[Statement]]:
    """The statements, and the text up to the first thing that is not one (a password, COPY's data)."""
    text = sanitised.text
    statements: list[Statement] = []
    for match in _statement().finditer(text):
        if match[0].isspace():
            continue
        body = match[0].lstrip("({ \t\n\r\f\v")
        tokens = _token().findall(body)
        verb = tokens[0] if tokens else ""
        following = body[len(verb) : len(verb) + 1].strip()
        if verb.upper() not in _VERBS or following not in _AFTER_A_VERB:
            return Sanitised(text[: match.start()], whole=False), statements
        statements.append(Statement(tokens, list(map(str.upper, tokens))))
    return sanitised, statements


@cache
def _statement() -> re.Pattern[str]:
    return re.compile(rf'(?:[^;"`]+|{QUOTED_NAME}|["`])+')


@cache
def _token() -> re.Pattern[str]:
    part = rf"(?:\w[\w$]*|(?:{QUOTED_NAME})+|(?<![\w\])])\[[^\W\d][\w ]*\])"
    return re.compile(rf"(?:[Uu]&(?=\"))?{part}(?:\.{part})*|%\(\w+\)\w|[%:@$]\w+|\S")
