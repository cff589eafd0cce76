"""Patches the fetch methods of a DB-API cursor."""

from pooltrace.hooks.patching import around
from pooltrace.model.reads import Reader


def patch_fetches(cursor_class: type, reader: Reader) -> None:
    """Only those that the class itself defines, or an inherited one would be timed twice."""
    ends = dict.fromkeys(("fetchone", "__next__", "__anext__"), reader.end_row)
    for name, end in (ends | {"fetchmany": reader.end_some, "fetchall": reader.end_all}).items():
        if name in vars(cursor_class):
            around(cursor_class, name, reader.begin, end)
