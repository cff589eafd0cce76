"""Checks that a library still has the private names that its hooks use."""

import opcode
import pkgutil
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from pooltrace.patching.arguments import layers

_STORE_ATTR = opcode.opmap["STORE_ATTR"]


def missing_among(names_by_owner: Mapping[str, tuple[str, ...]]) -> Iterator[str]:
    for reference, names in names_by_owner.items():
        label = reference.rpartition(":")[2]
        try:
            owner = pkgutil.resolve_name(reference)
        except (ImportError, AttributeError):
            yield label
            continue
        yield from (f"{label}.{name}" for name in names if not _has(owner, name))


def _has(owner: Any, name: str) -> bool:
    """A class does not list the attributes of its instances, so we look for a method that assigns one."""
    return hasattr(owner, name) or any(_assigns(code, name) for code in _code_of_methods(owner))


def _code_of_methods(owner: Any) -> Iterator[CodeType]:
    for kind in getattr(owner, "__mro__", ()):
        for member in list(vars(kind).values()):
            method = member.__func__ if type(member) in (classmethod, staticmethod) else member
            if isinstance(method, FunctionType):
                yield from (each.__code__ for each in layers(method) if type(each) is FunctionType)


def _assigns(code: CodeType, name: str) -> bool:
    if name not in code.co_names:
        return False
    # An instruction is two bytes: its operation, and the low byte of its argument.
    instructions = zip(code.co_code[::2], code.co_code[1::2], strict=True)
    return (_STORE_ATTR, code.co_names.index(name) % 256) in instructions
