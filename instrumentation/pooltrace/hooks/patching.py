"""Replaces methods on a library's classes, and puts them back.

The application always gets the library's own objects, arguments, results and exceptions.
"""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from pooltrace.faults import guarded, swallow, warn_once

Function = Callable[..., Any]
# Gets the instance, arguments and keywords. What it returns goes to `End`; None leaves the call alone.
Begin = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
# Gets that, the instance, the result and the exception.
End = Callable[[Any, Any, Any, BaseException | None], None]

_INHERITED = object()
_patches: dict[tuple[Any, str], tuple[object, object]] = {}  # What was there, and what we put there.


def patch(owner: Any, name: str, wrap: Callable[[Any], Any], optional: bool = False) -> None:
    """Replace `owner.name` by `wrap(original)`. A missing seam turns off that one feature."""
    if (owner, name) in _patches:
        return
    if not hasattr(owner, name):
        if not optional:
            warn_once(
                "pooltrace finds no %s.%s in this version, and measures without it", owner.__name__, name
            )
        return
    found = inspect.getattr_static(owner, name)
    replacement: object
    if isinstance(found, classmethod):
        replacement = classmethod(wrap(_function_of_classmethod(found)))
    elif isinstance(found, staticmethod):
        replacement = staticmethod(wrap(getattr(owner, name)))
    else:
        replacement = wrap(getattr(owner, name))
    _patches[owner, name] = vars(owner).get(name, _INHERITED), replacement
    setattr(owner, name, replacement)


def _function_of_classmethod(found: Any) -> Any:
    if type(found) is classmethod:
        return found.__func__

    # Another agent's wrapper, which only works once it is bound.
    def call(cls: type, *args: Any, **kwargs: Any) -> Any:
        return found.__get__(None, cls)(*args, **kwargs)

    async def await_call(cls: type, *args: Any, **kwargs: Any) -> Any:
        return await call(cls, *args, **kwargs)

    return functools.wraps(found.__func__)(
        await_call if inspect.iscoroutinefunction(found.__func__) else call
    )


def unpatch_all() -> None:
    """A patch that another agent has since wrapped stays in place, and feeds a closed outlet."""
    for (owner, name), (original, replacement) in reversed(list(_patches.items())):
        if vars(owner).get(name) is replacement:
            del _patches[owner, name]
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)


def around(owner: Any, name: str, begin: Begin, end: End, optional: bool = False) -> None:
    """Call `begin` before a method and `end` after it, whether it is a coroutine or not."""
    patch(owner, name, lambda original: surrounded(original, begin, end), optional)


def surrounded(original: Function, begin: Begin, end: End, at_call: Callable[[], Any] | None = None) -> Any:
    """A module's function gets its first argument, or None, in place of the instance.

    For a coroutine, `at_call` runs where it is called, not where it is awaited, and `begin` gets what it
    returns as a fourth argument.
    """
    if inspect.iscoroutinefunction(original):
        return _surrounded_coroutine(original, begin, end, at_call)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            instance = args[0] if args else None
            state = begin(instance, args[1:], kwargs)
        except Exception:
            state = None
            swallow()
        if state is None:
            return original(*args, **kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            guarded(end, state, instance, None, error)
            raise
        try:
            end(state, instance, result, None)
        except Exception:
            swallow()
        return result

    return wrapper


def _surrounded_coroutine(
    original: Function, begin: Function, end: End, at_call: Callable[[], Any] | None
) -> Any:
    async def run(args: tuple[Any, ...], kwargs: dict[str, Any], noted: tuple[Any, ...]) -> Any:
        try:
            instance = args[0] if args else None
            state = begin(instance, args[1:], kwargs, *noted)
        except Exception:
            state = None
            swallow()
        if state is None:
            return await original(*args, **kwargs)
        try:
            result = await original(*args, **kwargs)
        except BaseException as error:
            guarded(end, state, instance, None, error)
            raise
        try:
            end(state, instance, result, None)
        except Exception:
            swallow()
        return result

    # Python takes these from here when it names a coroutine, in "was never awaited" for one.
    run.__name__, run.__qualname__ = original.__name__, original.__qualname__

    def start(*args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        # Wrong arguments must raise at the call. The real coroutine is made later: if a task were
        # cancelled before its first step, one made now would warn that it was never awaited.
        original(*args, **kwargs).close()
        return run(args, kwargs, (guarded(at_call),) if at_call else ())

    return disguised(start, original)


def disguised(wrapper: Function, original: Function) -> Any:
    """A plain function that `inspect` takes for the coroutine or generator function it stands in for."""
    # It imports ssl, which must not come before gevent's patches. Async libraries have done so already.
    import wrapt

    def call(_wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return wrapper(*args, **kwargs) if instance is None else wrapper(instance, *args, **kwargs)

    return wrapt.FunctionWrapper(original, call)


def argument(args: tuple[Any, ...], kwargs: dict[str, Any], position: int, name: str) -> Any:
    return args[position] if len(args) > position else kwargs.get(name)
