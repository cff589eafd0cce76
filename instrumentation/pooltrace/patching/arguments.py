"""Sees through wrappers, to find the arguments that a hook wants among those of a call."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from inspect import Parameter, Signature
from types import FunctionType, MethodDescriptorType, MethodType, WrapperDescriptorType
from typing import Any

Function = Callable[..., Any]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
_Pick = Callable[[Arguments, Keywords], Any]

_MAX_LAYERS = 16
_FUNCTIONS = (FunctionType, MethodType)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)


class MissingSeam(Exception):
    """The library lacks a method or a parameter that a hook needs."""

    def __str__(self) -> str:
        return f"it does not recognise {', '.join(self.args)}"


class MissingParameter(MissingSeam):
    pass


def layers(function: Any) -> list[Any]:
    """The function and those that it wraps, outermost first."""
    found = [function]
    while len(found) < _MAX_LAYERS and (inner := _wrapped_by(found[-1])) is not None:
        if any(inner is each for each in found):
            break
        found.append(inner)
    return found


def _wrapped_by(function: Any) -> Any:
    if (inner := getattr(function, "__wrapped__", None)) is not None:
        return inner
    if type(function) is not FunctionType or _is_method(function):
        return None
    # Perhaps made without `functools.wraps`. Then it refers to the method, or to a further wrapper.
    functions = {id(each): each for each in _referred_to_by(function) if type(each) in _FUNCTIONS}.values()
    inner = [each for each in functions if _is_method(each)]
    inner = inner or [each for each in functions if _place_of(each) == "<locals>"]
    return inner[0] if len(inner) == 1 else None


def _place_of(function: Any) -> str:
    """The class that it was defined in, "<locals>" for a function, or nothing for a module."""
    return str(getattr(function, "__qualname__", "")).rpartition(".")[0].rpartition(".")[2]


def _is_method(function: Any) -> bool:
    return _place_of(function) not in ("", "<locals>")


def _referred_to_by(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # Not assigned yet.
            yield cell.cell_contents
    yield from map(function.__globals__.get, function.__code__.co_names)


def is_native(function: Any) -> bool:
    return type(function) in (MethodDescriptorType, WrapperDescriptorType)


def is_pristine(function: Any) -> bool:
    """Whether its signature is all that there is to know about how it takes its arguments."""
    _, *inner = layers(function)
    if "__signature__" in getattr(function, "__dict__", ()):  # Believed only where it describes a C method.
        return len(inner) == 1 and is_native(inner[0])
    return type(function) is FunctionType and not inner


def is_async(function: Any) -> bool:
    """Also under a wrapper that hands the coroutine on without awaiting it."""
    return any(map(inspect.iscoroutinefunction, layers(function)))


def wanted_by(begin: Function, offered: Signature) -> list[Parameter]:
    """Those of `begin`'s parameters, after the first, that a function with this signature can fill."""
    wanted = list(inspect.signature(begin).parameters.values())[1:]
    for parameter in wanted:
        if parameter.name not in offered.parameters and parameter.default is parameter.empty:
            raise MissingParameter(parameter.name)
    return [parameter for parameter in wanted if parameter.name in offered.parameters]


def picking(original: Function, begin: Function) -> tuple[_Pick, _Pick]:
    """Two functions of a call's `args` and `kwargs`: one gives its first argument, and one calls `begin`.

    Arguments that no signature accounts for are ignored, since a wrapper may take more than the original.
    """
    signatures = [each for layer in layers(original) if (each := _own_signature(layer)) is not None]
    names = list(inspect.signature(begin).parameters)[1:]
    best = max(
        signatures, key=lambda each: sum(name in each.parameters for name in names), default=Signature()
    )
    picks = {each.name: _pick(each.name, best, signatures) for each in wanted_by(begin, best)}
    leading = [next(iter(each.parameters.values())) for each in signatures if each.parameters]

    def first(args: Arguments, kwargs: Keywords) -> Any:
        return args[0] if args else next((kwargs[each.name] for each in leading if each.name in kwargs), None)

    def call_begin(args: Arguments, kwargs: Keywords) -> Any:
        picked = {name: pick(args, kwargs) for name, pick in picks.items()}
        if any(value is Parameter.empty for value in picked.values()):  # The call is about to be refused.
            return None
        return begin(first(args, kwargs), **picked)

    return first, call_begin


def _own_signature(function: Any) -> Signature | None:
    try:
        return inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return None


def _pick(name: str, signature: Signature, signatures: list[Signature]) -> _Pick:
    parameter, position = signature.parameters[name], list(signature.parameters).index(name)
    if parameter.kind is Parameter.VAR_POSITIONAL:
        return lambda args, _kwargs: args[max(position, 1) :]
    if parameter.kind is Parameter.VAR_KEYWORD:
        return lambda _args, kwargs: kwargs
    if parameter.kind is Parameter.KEYWORD_ONLY:
        return lambda _args, kwargs: kwargs.get(name, parameter.default)
    # A wrapper may have its own name for the parameter in this position.
    in_place = (
        other for each in signatures for other in list(each.parameters.values())[position : position + 1]
    )
    keywords = [name, *(other.name for other in in_place if other.kind in _POSITIONAL)]

    def pick(args: Arguments, kwargs: Keywords) -> Any:
        if position < len(args):
            return args[position]
        return next((kwargs[keyword] for keyword in keywords if keyword in kwargs), parameter.default)

    return pick
