"""Replaces methods on a library's classes, and puts them back.

The application always gets the library's own objects, arguments, results and exceptions.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from pooltrace.faults import warn_once
from pooltrace.hooks.wrappers import Begin, End, Function, MissingSeam, surrounded

__all__ = ["Function", "around", "before", "patch", "unpatch_all"]

_INHERITED = object()
_patches: dict[tuple[Any, str], tuple[object, object]] = {}  # What was there, and what we put there.


def patch(owner: Any, name: str, wrap: Callable[[Any], Any], optional: bool = False) -> None:
    """Replace `owner.name` by `wrap(original)`. A missing seam turns off that one feature."""
    if (owner, name) in _patches:
        return
    try:
        replacement = _replacement(owner, name, wrap)
    except MissingSeam:
        if not optional:
            message = "pooltrace does not recognise %s.%s in this version, and measures without it"
            warn_once(message, owner.__name__, name)
        return
    _patches[owner, name] = vars(owner).get(name, _INHERITED), replacement
    setattr(owner, name, replacement)


def around(owner: Any, name: str, begin: Begin, end: End, optional: bool = False) -> None:
    """Call `begin` before a method and `end` after it, whether it is a coroutine or not."""
    patch(owner, name, lambda original: surrounded(original, begin, end), optional)


def before(owner: Any, name: str, notice: Callable[..., None], optional: bool = False) -> None:
    around(owner, name, notice, lambda *_: None, optional)


def _replacement(owner: Any, name: str, wrap: Callable[[Any], Any]) -> object:
    if not hasattr(owner, name):
        raise MissingSeam(name)
    found = inspect.getattr_static(owner, name)
    if isinstance(found, classmethod):
        return classmethod(wrap(_function_of_classmethod(found)))
    replacement = wrap(getattr(owner, name))
    return staticmethod(replacement) if isinstance(found, staticmethod) else replacement


def _function_of_classmethod(found: Any) -> Any:
    if type(found) is classmethod:
        return found.__func__

    # Another agent's wrapper, which only works once it is bound.
    def call(cls: type, *args: Any, **kwargs: Any) -> Any:
        return found.__get__(None, cls)(*args, **kwargs)

    async def await_call(cls: type, *args: Any, **kwargs: Any) -> Any:
        return await call(cls, *args, **kwargs)

    function = found.__func__
    return functools.wraps(function)(await_call if inspect.iscoroutinefunction(function) else call)


def unpatch_all() -> None:
    """A patch that another agent has since wrapped stays in place, and feeds a closed outlet."""
    for (owner, name), (original, replacement) in reversed(list(_patches.items())):
        if vars(owner).get(name) is replacement:
            del _patches[owner, name]
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
