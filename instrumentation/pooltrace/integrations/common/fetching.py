"""Patches the fetch methods of a DB-API cursor."""

import functools
import inspect
from typing import Any

from pooltrace.integrations.common.hooking import Function, around, patch, surrounded
from pooltrace.model.reads import Reader
from pooltrace.patching.arguments import is_async, is_native, is_pristine


def patch_fetches(cursor_class: type, reader: Reader, buffered: bool = False) -> None:
    """Only those that the class itself defines, or an inherited one would be timed twice.

    `buffered` says that no cursor that uses these methods waits for the server after its first row.
    """
    for name in vars(cursor_class).keys() & {"fetchone", "__next__", "__anext__"}:
        patch_one_row(cursor_class, name, reader, buffered)
    for name, end in (("fetchmany", reader.end_some), ("fetchall", reader.end_all)):
        if name in vars(cursor_class):
            around(cursor_class, name, reader.begin, end)


def patch_one_row(cursor_class: type, name: str, reader: Reader, buffered: bool) -> None:
    verbs = (reader.begin_buffered, reader.end_buffered) if buffered else (reader.begin, reader.end_row)

    def wrap(original: Function) -> Any:
        fetch = (lambda cursor: original(cursor)) if is_native(original) else original
        timed = surrounded(fetch, *verbs)
        if is_async(fetch) or not is_pristine(fetch) or len(inspect.signature(fetch).parameters) > 1:
            return timed
        return functools.wraps(original)(reader.row_by_row(original, timed, buffered))

    patch(cursor_class, name, wrap)
