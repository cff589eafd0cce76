"""Replaces methods on a library's classes, and puts them back.

The application always gets the library's own objects, arguments, results and exceptions.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from pooltrace.patching.arguments import MissingParameter, MissingSeam
from pooltrace.runtime.faults import warn_once

_INHERITED = object()
_Key = tuple[Any, str, str]  # The owner, the name and the purpose.


class Patch(NamedTuple):
    original: object
    replacement: object


_patches: dict[_Key, Patch] = {}
_batch: ContextVar[list[_Key] | None] = ContextVar("pooltrace_patches", default=None)


def patch(
    owner: Any, name: str, wrap: Callable[[Any], Any], optional: bool = False, purpose: str = ""
) -> None:
    """Replace `owner.name` by `wrap(original)`, once for each purpose."""
    key, batch = (owner, name, purpose), _batch.get()
    if key in _patches:
        return
    holder, attribute, original = _beneath_wrapt(owner, name)
    try:
        replacement = _replacement(holder, attribute, original, wrap, isinstance(owner, type))
    except MissingSeam as missing:
        if optional:
            return
        if batch is not None:
            lacks = f", which has no parameter {missing.args[0]}" if type(missing) is MissingParameter else ""
            raise MissingSeam(f"{owner.__name__}.{name}{lacks}") from None
        warn_once(
            "pooltrace does not recognise %s.%s in this version, and measures without it",
            owner.__name__,
            name,
        )
        return
    _patches[key] = Patch(original, replacement)
    if batch is not None:
        batch.append(key)
    setattr(holder, attribute, replacement)


def _beneath_wrapt(owner: Any, name: str) -> tuple[Any, str, Any]:
    """What holds the function, under which name, and the function.

    We go beneath the wrapt wrappers of other instrumentors, as if we had come first. They still find their
    own on top when they take it off, and what we see is the library's own arguments and results.
    """
    found = vars(owner).get(name, _INHERITED)
    while _is_wrapt(found):
        owner, name, found = found, "__wrapped__", found.__wrapped__
    return owner, name, found


def _replacement(holder: Any, name: str, found: Any, wrap: Callable[[Any], Any], in_class: bool) -> object:
    if not hasattr(holder, name):
        raise MissingSeam(name)
    if found is _INHERITED:
        found = inspect.getattr_static(holder, name)
    if isinstance(found, classmethod):
        return classmethod(wrap(_function_of_classmethod(found)))
    if isinstance(found, staticmethod):
        return staticmethod(wrap(found.__func__))
    if in_class and (inspect.ismethod(found) or not hasattr(type(found), "__get__")):
        raise MissingSeam(name)  # A mock or a bound method, which is never given the instance.
    return wrap(getattr(holder, name))


def _function_of_classmethod(found: Any) -> Any:
    if type(found) is classmethod:
        return found.__func__

    # Another instrumentor's wrapper, which only works once it is bound.
    def call(cls: type, /, *args: Any, **kwargs: Any) -> Any:
        return found.__get__(None, cls)(*args, **kwargs)

    return functools.wraps(found.__func__)(call)


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """Half of a library's hooks would give wrong numbers, so an exception takes back this block's patches."""
    batch: list[_Key] = []
    token = _batch.set(batch)
    try:
        yield
    except BaseException:
        _unpatch(batch)
        raise
    finally:
        _batch.reset(token)


def unpatch_all() -> None:
    _unpatch(list(_patches))


def _unpatch(keys: list[_Key]) -> None:
    """A patch that somebody has since wrapped with a plain function stays in place, and exports nothing."""
    for key in reversed(keys):
        original, replacement = _patches[key]
        holder, name = key[:2]
        found: Any = vars(holder).get(name)
        while found is not replacement and _is_wrapt(found):
            holder, name, found = found, "__wrapped__", found.__wrapped__
        if found is replacement:
            if original is not _INHERITED:
                setattr(holder, name, original)
            elif holder is key[0]:
                delattr(holder, name)
            else:
                continue
            del _patches[key]


def _is_wrapt(found: Any) -> bool:
    return isinstance(found, getattr(sys.modules.get("wrapt"), "FunctionWrapper", ()))
