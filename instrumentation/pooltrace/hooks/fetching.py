"""Patches the fetch methods of a DB-API cursor."""

from pooltrace.hooks.patching import around
from pooltrace.hooks.wrappers import Begin, End
from pooltrace.model.reads import Reader


def patch_fetches(cursor_class: type, reader: Reader, buffered: bool = False) -> None:
    """Only those that the class itself defines, or an inherited one would be timed twice.

    `buffered` says that no cursor that uses these methods waits for the server after its first row.
    """
    one_row = (reader.begin_buffered, reader.end_buffered) if buffered else (reader.begin, reader.end_row)
    verbs: dict[str, tuple[Begin, End]] = {
        **dict.fromkeys(("fetchone", "__next__", "__anext__"), one_row),
        "fetchmany": (reader.begin, reader.end_some),
        "fetchall": (reader.begin, reader.end_all),
    }
    for name, (begin, end) in verbs.items():
        if name in vars(cursor_class):
            around(cursor_class, name, begin, end)
