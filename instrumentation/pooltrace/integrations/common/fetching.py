"""Patches the fetch methods of a DB-API cursor."""

import functools
import inspect
from typing import Any

from pooltrace.integrations.common.hooking import Function, around, patch, surrounded
from pooltrace.model.events.reads import Reader
from pooltrace.patching.arguments import is_async, is_native, is_pristine


def patch_fetches(cursor_class: type, reader: Reader) -> None:
    """Only those that the class itself defines, or an inherited one would be timed twice."""
    for name in vars(cursor_class).keys() & {"fetchone", "__next__", "__anext__"}:
        patch_one_row(cursor_class, name, reader)
    for name, end in (("fetchmany", reader.end_some), ("fetchall", reader.end_all)):
        if name in vars(cursor_class):
            around(cursor_class, name, reader.begin, end)


def patch_one_row(cursor_class: type, name: str, reader: Reader) -> None:
    def wrap(original: Function) -> Any:
        fetch = (lambda cursor: original(cursor)) if is_native(original) else original
        timed = surrounded(fetch, reader.begin, reader.end_row)
        if is_async(fetch) or not is_pristine(fetch) or len(inspect.signature(fetch).parameters) > 1:
            return timed
        return functools.wraps(original)(reader.row_by_row(original, timed))

    patch(cursor_class, name, wrap)
