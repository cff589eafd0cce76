"""Finds the overrides that reach psycopg2's C type without passing through their base classes."""

import contextlib
import dis
import inspect
import types
from collections.abc import Iterator
from typing import Any


def calls_directly(override: Any, native_method: Any) -> bool:
    """Whether an override passes our base by: it names the C type's method, as psycopg2's manual does.

    One that also uses `super` is left to the base, so that no statement is measured twice.
    """
    if override is native_method:
        return True
    if not callable(override):
        return False
    functions = _with_decorated(inspect.unwrap(override))
    if any("super" in function.__code__.co_names for function in functions):
        return False
    return any(named is native_method for function in functions for named in _named_by(function))


def _with_decorated(function: Any) -> list[types.FunctionType]:
    """A decorator that sets no `__wrapped__` still has what it decorates in its closure."""
    found = [function] if type(function) is types.FunctionType else []
    for each in found:
        inner = _closure_of(each).values()
        found += [one for one in inner if type(one) is types.FunctionType and one not in found]
    return found


def _closure_of(function: types.FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # Not assigned yet.
            values[name] = cell.cell_contents
    return values


def _named_by(function: types.FunctionType) -> Iterator[object]:
    """What each dotted name in its code stands for, looked up without running anybody's code."""
    scopes = {"LOAD_GLOBAL": function.__globals__, "LOAD_DEREF": _closure_of(function)}
    value = None
    for instruction in dis.get_instructions(function):
        if instruction.opname in scopes:
            value = scopes[instruction.opname].get(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            value = inspect.getattr_static(value, instruction.argval, None)
        elif instruction.opname != "EXTENDED_ARG":
            value = None
        yield value
