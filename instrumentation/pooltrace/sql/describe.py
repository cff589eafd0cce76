"""What may be exported about a statement: its text without literals, its summary and its effect."""

import re
from typing import NamedTuple

from pooltrace.sql.collapse import collapse
from pooltrace.sql.dialects import Dialect
from pooltrace.sql.effects import Effect, effect_of
from pooltrace.sql.lexicon import compile_splitter
from pooltrace.sql.sanitise import Sanitised, Shape, sanitise
from pooltrace.sql.statements import split_statements
from pooltrace.sql.summary import summarise

__all__ = ["Description", "Effect", "describe"]

MAX_READ_CHARACTERS = 16_384
MAX_READ_LITERALS = 1_024
MAX_TEXT_BYTES = 4_096
CUT_MARK = " ..."

_MAX_CACHE_BYTES = 4_000_000
_ENTRY_BYTES = 400
_FIELD_BYTES = 16


class Description(NamedTuple):
    text: str
    summary: str
    effect: Effect


_NOT_SQL = Description("", "", Effect.NONE)


class _Reader:
    """One dialect's pattern and cache. Threads that race here only repeat work, so there is no lock."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.split = compile_splitter(dialect).split
        self.cache: dict[object, Description] = {}
        self.cached_bytes = 0

    def describe_new(self, shape: Shape, whole: bool) -> Description:
        sanitised = collapse(sanitise(shape, whole))
        description = self.cache.get(sanitised) or _describe_sanitised(sanitised, self.dialect)
        characters = sum(map(len, filter(None, shape))) + 2 * len(sanitised.text)
        self.cached_bytes += _ENTRY_BYTES + _FIELD_BYTES * len(shape) + characters
        if self.cached_bytes > _MAX_CACHE_BYTES:
            self.cache, self.cached_bytes = {}, 0
        self.cache[shape] = self.cache[sanitised] = description
        return description


_readers: dict[Dialect, _Reader] = {}


def describe(sql: str | bytes, dialect: Dialect) -> Description:
    """Never raises. Statements that differ only in their values get the same object while it is cached."""
    reader = _readers.get(dialect) or _readers.setdefault(dialect, _Reader(dialect))
    beginning = sql[:MAX_READ_CHARACTERS]
    if not isinstance(beginning, str):
        beginning = _decode(beginning)
    fields = reader.split(beginning, MAX_READ_LITERALS)
    # The last field is what the split left unread. It holds values, so it gives way to a mark.
    whole = not fields[-1] and len(sql) <= MAX_READ_CHARACTERS
    if not whole:
        fields[-1] = CUT_MARK
    shape = tuple(fields)
    return reader.cache.get(shape) or reader.describe_new(shape, whole)


def _decode(sql: bytes) -> str:
    """Bytes that are not UTF-8 become surrogates, which stop the reading outside literals and comments."""
    text = str(sql, "utf-8", "surrogateescape")
    if text.isascii() or "`" not in text:
        return text
    # In Shift JIS, GBK and Big5, this backtick may be the second half of a character.
    return re.sub(r"[^\0-\x7f]`", "\udcff`", text)


def _describe_sanitised(sanitised: Sanitised, dialect: Dialect) -> Description:
    sanitised, statements = split_statements(sanitised)
    if not statements:
        return _NOT_SQL
    return Description(
        _fit(sanitised), summarise(statements), effect_of(statements, dialect, sanitised.whole)
    )


def _fit(sanitised: Sanitised) -> str:
    encoded = sanitised.text.encode()
    if sanitised.whole and len(encoded) <= MAX_TEXT_BYTES:
        return sanitised.text
    return encoded[: MAX_TEXT_BYTES - len(CUT_MARK)].decode(errors="ignore").rstrip() + CUT_MARK
