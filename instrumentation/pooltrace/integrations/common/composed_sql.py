"""The text of a query object of psycopg or psycopg2, with `?` for its values.

Asking the driver for the text would run the application's adapters a second time.
"""

from collections.abc import Iterator
from typing import Any

from pooltrace.sql.describe import MAX_READ_CHARACTERS


def text_of(query: Any) -> str | bytes:
    if type(query) is str or type(query) is bytes:
        return query
    if isinstance(query, bytes | bytearray):
        return bytes(query[: MAX_READ_CHARACTERS + 1])
    pieces, length = [], 0
    for piece in _pieces(query):
        pieces.append(piece := piece[: MAX_READ_CHARACTERS + 1])
        if (length := length + len(piece)) > MAX_READ_CHARACTERS:
            break
    return "".join(pieces)


def _pieces(part: Any) -> Iterator[str]:
    kinds = {kind.__name__ for kind in type(part).__mro__}
    content: Any = (
        getattr(part, "_obj", None) or getattr(part, "_wrapped", None) if "Composable" in kinds else None
    )
    if isinstance(part, str):
        yield part
    elif "SQL" in kinds:
        yield content or ""
    elif "Identifier" in kinds:
        yield ".".join(map(_quoted, content))
    elif "Placeholder" in kinds:
        yield f"%({content})s" if content else "%s"
    elif "Composed" in kinds or "Template" in kinds:
        for inner in part:
            yield from _pieces(inner)
    elif "Interpolation" in kinds and part.format_spec == "q":
        yield from _pieces(part.value) if not isinstance(part.value, str) else "?"
    elif "Interpolation" in kinds and part.format_spec == "i":
        yield from [_quoted(part.value)] if isinstance(part.value, str) else _pieces(part.value)
    else:
        yield "?"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
