"""What an integration patches with."""

from collections.abc import Callable
from typing import Any

from pooltrace.hooks.patches import patch, unpatch_all
from pooltrace.hooks.wrappers import Begin, End, Function, surrounded

__all__ = ["Function", "around", "before", "patch", "unpatch_all"]


def around(owner: Any, name: str, begin: Begin, end: End, optional: bool = False, purpose: str = "") -> None:
    """Call `begin` before a method and `end` after it, whether it is a coroutine or not."""
    patch(owner, name, lambda original: surrounded(original, begin, end), optional, purpose)


def before(
    owner: Any, name: str, notice: Callable[..., None], optional: bool = False, purpose: str = ""
) -> None:
    around(owner, name, notice, lambda *_: None, optional, purpose)
