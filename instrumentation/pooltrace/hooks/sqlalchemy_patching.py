"""Patches that SQLAlchemy takes for frames of its own."""

from typing import Any

from pooltrace.hooks.patching import Function, patch
from pooltrace.hooks.wrappers import Begin, End, surrounded


def around(owner: Any, name: str, begin: Begin, end: End = lambda *_: None, optional: bool = False) -> None:
    def wrap(original: Function) -> Any:
        wrapper = surrounded(original, begin, end)
        # Its warnings point at the first frame whose module is not named like this.
        wrapper.__globals__["__name__"] = "sqlalchemy.pooltrace"
        return wrapper

    patch(owner, name, wrap, optional)
