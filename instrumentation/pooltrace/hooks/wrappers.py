"""Makes the function that stands in for a library's own.

The wrapper is compiled with the original's exact parameters, as `dataclasses` does for `__init__`. So one
template serves functions and coroutines, wrong arguments raise at the call just as before, and a call
costs a third of one through `*args, **kwargs`.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from pooltrace.faults import guarded, swallow

Function = Callable[..., Any]
# Its first parameter gets the instance, and the others get the call's arguments of the same name.
# What it returns goes to `End`; None leaves the call alone.
Begin = Callable[..., Any]
# Gets that, the instance, the result and the exception.
End = Callable[[Any, Any, Any, BaseException | None], object]

_TEMPLATE = """
{def_} wrapper{parameters}:
    try:
        _state_ = _begin_({wanted})
    except Exception:
        _state_ = _swallow_()
    if _state_ is None:
        return {call}
    try:
        _result_ = {call}
    except BaseException as _error_:
        _guarded_(_end_, _state_, {instance}, None, _error_)
        raise
    try:
        _end_(_state_, {instance}, _result_, None)
    except Exception:
        _swallow_()
    return _result_
"""
# Python leaves out frames with these words when it counts a warning's `stacklevel`, so a library's warning
# still points at the application.
_FILE_NAME = "<pooltrace, unseen by warnings like importlib._bootstrap>"
_PASSED_AS: dict[object, str] = {
    inspect.Parameter.VAR_POSITIONAL: "*{0}",
    inspect.Parameter.VAR_KEYWORD: "**{0}",
    inspect.Parameter.KEYWORD_ONLY: "{0}={0}",
}


class MissingSeam(Exception):
    """The library's function lacks a parameter that the hook needs."""


def surrounded(original: Function, begin: Begin, end: End) -> Any:
    """Calls `begin` before the original and `end` after it. A fault in either goes no further."""
    signature = inspect.signature(original)
    parameters = list(signature.parameters.values())
    first = parameters[0].name
    starred = parameters[0].kind is inspect.Parameter.VAR_POSITIONAL
    instance = f"{first}[0] if {first} else None" if starred else first
    namespace: dict[str, Any] = {"__name__": __name__, "_swallow_": swallow, "_guarded_": guarded}
    namespace |= {"_original_": original, "_begin_": begin, "_end_": end}
    declared = []
    for parameter in parameters:
        if parameter.default is not parameter.empty:
            namespace[f"_default_{parameter.name}"] = parameter.default
            parameter = parameter.replace(default=_Source(f"_default_{parameter.name}"))
        declared.append(parameter.replace(annotation=parameter.empty))
    is_coroutine = inspect.iscoroutinefunction(original)
    passed = ", ".join(_PASSED_AS.get(each.kind, "{0}").format(each.name) for each in parameters)
    source = _TEMPLATE.format(
        def_="async def" if is_coroutine else "def",
        parameters=inspect.Signature(declared),
        instance=instance,
        wanted=", ".join([instance, *_wanted_by(begin, signature)]),
        call=f"{'await ' if is_coroutine else ''}_original_({passed})",
    )
    exec(compile(source, _FILE_NAME, "exec"), namespace)
    return functools.wraps(original)(namespace["wrapper"])


class _Source(str):
    def __repr__(self) -> str:
        return str(self)


def _wanted_by(begin: Begin, original: inspect.Signature) -> list[str]:
    wanted, skipped = [], False
    for parameter in list(inspect.signature(begin).parameters.values())[1:]:
        if parameter.name in original.parameters:
            by_keyword = skipped or parameter.kind is parameter.KEYWORD_ONLY
            wanted.append(f"{parameter.name}={parameter.name}" if by_keyword else parameter.name)
        elif parameter.default is parameter.empty:
            raise MissingSeam(parameter.name)
        else:
            skipped = True
    return wanted


def disguised(wrapper: Function, original: Function) -> Any:
    """A plain function that `inspect` takes for the coroutine or generator function it stands in for."""
    # It imports ssl, which must not come before gevent's patches. Async libraries have done so already.
    import wrapt

    def call(_wrapped: Any, instance: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return wrapper(*args, **kwargs) if instance is None else wrapper(instance, *args, **kwargs)

    return wrapt.FunctionWrapper(original, call)
