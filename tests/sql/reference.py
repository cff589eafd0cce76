"""An independent, slow reading of SQL, one for each mode a server can be in, and the check built on it."""

import re
from itertools import product
from typing import NamedTuple

from pooltrace.sql.describe import MAX_TEXT_BYTES, describe
from pooltrace.sql.dialects import Dialect

WORD, NUMBER = object(), object()
FRAGMENTS = [
    *[WORD] * 8,
    *[NUMBER] * 2,
    *["'", "' ", " '", " ", ", "] * 3,
    *[" '\\' ", " '\\', ' ", ' "\\", " '],
    *["''", "\\", "\\\\", "\\'", '"', '" ', '\\"', "`", "` ", " E'", "e", " U&'", " N'", " x'", "_utf8'"],
    *["$", "$$", " $$", "$$ ", " $a$", "$a$ ", "$b$", "$1", "%s", "%(", ")s", "%%", "?", ":", "a", "1", "."],
    *["--", "-- ", "-", "#", "/*", "*/", "/*!", "/*+", "/", "*", "\n", "\r", "\0", "é", "\udc95"],
    *["(", ")", "[", "]", ";", " FROM ", " IN (", " VALUES (", "; SELECT "],
]
CANARY = re.compile(r"zq\d+k|7\d{4}7")


class Reading(NamedTuple):
    family: str
    backslashes: bool = False
    name_quotes: str = '"'
    runs_conditional_comments: bool = False


_POSTGRESQL = [Reading("postgresql", backslashes) for backslashes in (False, True)]
_MYSQL = [Reading("mysql", *mode) for mode in product((False, True), ("`", '`"'), (False, True))]
READINGS = {
    Dialect.POSTGRESQL: _POSTGRESQL,
    Dialect.MYSQL: _MYSQL,
    Dialect.OTHER: [
        Reading("sqlite", name_quotes="`"),
        *_MYSQL,
        *(reading._replace(name_quotes='"`') for reading in _POSTGRESQL),
    ],
}


def assemble(fragments):
    """A statement in which each WORD and NUMBER is a canary of its own."""
    canaries = {WORD: "zq{}k ", NUMBER: " 7{:04}7 "}
    return "SELECT " + "".join(
        canaries[fragment].format(index) if fragment in canaries else fragment
        for index, fragment in enumerate(fragments)
    )


def check_exportable(sql, dialect):
    description = describe(sql, dialect)
    assert len(description.text.encode()) <= MAX_TEXT_BYTES
    assert len(description.summary.encode().decode()) <= 255
    assert not re.search("[\0-\x08]", description.text + description.summary)
    return description


def check_no_canary_survives(sql, dialect):
    description = check_exportable(sql, dialect)
    exported = set(CANARY.findall(f"{description.text} {description.summary}"))
    for reading in READINGS[dialect] if exported else ():
        leaked = exported & set(CANARY.findall(" ".join(private_parts(sql, reading))))
        assert not leaked, (sql, reading, description)


def private_parts(sql, reading):
    """Each literal and comment."""
    position = 0
    in_conditional = False
    while position < len(sql):
        mark = "*/" if in_conditional else "/*!"
        if reading.runs_conditional_comments and sql.startswith(mark, position):
            in_conditional = not in_conditional
            position += len(mark)
            continue
        length, private = _next_token(sql[position:], reading)
        if private:
            yield sql[position : position + length]
        position += length


def _next_token(rest, reading):
    postgresql, mysql = reading.family == "postgresql", reading.family == "mysql"
    if rest[0] in reading.name_quotes:
        return _quoted_length(rest, backslashes=False), False
    if postgresql and rest[:2] in ("E'", "e'"):
        return 1 + _continued_length(rest[1:]), True
    if rest[0] in "'\"":
        return _quoted_length(rest, reading.backslashes), True
    if re.match(r"#|--([\0- ]|\Z)" if mysql else "--", rest):
        return re.match(r"[^\n\r]*" if postgresql else r"[^\n]*", rest).end(), True
    if rest.startswith("/*"):
        return _comment_length(rest, nests=postgresql), True
    if postgresql and (tag := re.match(r"\$([A-Za-z_\x80-\uffff][\w\x80-\uffff]*)?\$", rest)):
        end = rest.find(tag[0], tag.end())
        return (len(rest) if end < 0 else end + tag.end()), True
    if word := re.match(r"[A-Za-z_\x80-\uffff][\w$\x80-\uffff]*|\$\d+", rest):
        return word.end(), False
    if number := re.match(r"\d+", rest):
        return number.end(), True
    return 1, False


def _quoted_length(rest, backslashes):
    position = 1
    while position < len(rest):
        if rest[position : position + 2] == rest[0] * 2 or (backslashes and rest[position] == "\\"):
            position += 2
        elif rest[position] == rest[0]:
            return position + 1
        else:
            position += 1
    return len(rest)


def _continued_length(rest):
    """An escape string stays one after a line break."""
    length = _quoted_length(rest, backslashes=True)
    while gap := re.match(r" *(--[^\n\r]*)?[\n\r](\s|--[^\n\r]*[\n\r])*(?=')", rest[length:]):
        length += gap.end()
        length += _quoted_length(rest[length:], backslashes=True)
    return length


def _comment_length(rest, nests):
    depth = 1
    for mark in re.finditer(r"/\*|\*/" if nests else r"\*/", rest[2:]):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return 2 + mark.end()
    return len(rest)
