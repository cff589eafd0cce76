"""Patches that SQLAlchemy takes for frames of its own."""

from typing import Any

from pooltrace.hooks.patching import Function, patch
from pooltrace.hooks.wrappers import Begin, End, surrounded


def around(owner: Any, name: str, begin: Begin, end: End = lambda *_: None, optional: bool = False) -> None:
    def wrap(original: Function) -> Any:
        wrapper = surrounded(original, begin, end)
        # To find the application, it counts the frames of modules named like this. Python then has to count
        # this frame as well, which it does not under our usual file name.
        wrapper.__globals__["__name__"] = "sqlalchemy.pooltrace"
        wrapper.__code__ = wrapper.__code__.replace(co_filename="<pooltrace>")
        return wrapper

    patch(owner, name, wrap, optional)
