"""Shortens lists of values to their first item, so that a statement has one text whatever their length."""

import re
from functools import cache

from pooltrace.sql.sanitise import QUOTED_NAME, Sanitised

_CAST = r"(?:::\w+(?: \w+){0,3}(?:\([?, ]*\))?(?:\[\])?)?"
_VALUE = rf"(?:\?|\$\d+|%(?:\(\w+\))?[sbt]|:\w+|NULL){_CAST}"
_ROW_DEPTH = 4


def collapse(statement: Sanitised) -> Sanitised:
    text, whole = statement
    pieces = []
    position = 0
    for match in _lists().finditer(text):
        if match["name"]:
            continue
        pieces.append(text[position : match.start()] + (match["first_item"] or match["first_row"]))
        position = match.end()
        whole = whole and not match["unreadable_rows"]
    return Sanitised("".join(pieces) + text[position:], whole)


def _parenthesised(depth: int) -> str:
    nested = rf"(?:{_parenthesised(depth - 1)}[^()]*)*" if depth > 1 else ""
    return rf"\([^()]*{nested}\)"


@cache
def _lists() -> re.Pattern[str]:
    item = rf"(?:{_VALUE}|\(\s*{_VALUE}(?:\s*,\s*{_VALUE})*\s*\))"
    row = rf"(?:ROW\s*)?{_parenthesised(_ROW_DEPTH)}"
    return re.compile(
        r'(?=["`IAV])'  # only for speed
        rf"(?:(?P<name>{QUOTED_NAME})"
        rf"|\b(?P<first_item>(?:IN\s*\(|ARRAY\s*\[)\s*{item})"
        rf"(?:\s*,\s*{item}(?=\s*[,)\]]))*(?:\s*,[^)\]]{{0,40}}\Z)?"
        rf"|\b(?P<first_row>VALUES\s*{row})(?:\s*,\s*{row})*(?P<unreadable_rows>\s*,\s*(?:\(.*|\Z))?)",
        re.IGNORECASE | re.DOTALL,
    )
