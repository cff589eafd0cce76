"""Patches that SQLAlchemy takes for frames of its own."""

from typing import Any

from pooltrace.hooks.patching import patch
from pooltrace.hooks.wrappers import Begin, End, surrounded

# To point a warning at the application, it counts the frames of modules named like this.
_MODULE = "sqlalchemy.pooltrace"


def around(owner: Any, name: str, begin: Begin, end: End = lambda *_: None, optional: bool = False) -> None:
    patch(owner, name, lambda original: surrounded(original, begin, end, module=_MODULE), optional)
