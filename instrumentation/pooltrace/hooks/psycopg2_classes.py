"""psycopg2's types are written in C and cannot be patched, so the application gets real subclasses.

Ours comes after the application's own classes, directly above the C type, so theirs work as before.
"""

import functools
import inspect
import types
from typing import Any, NamedTuple

from pooltrace.hooks.native import around_native
from pooltrace.hooks.patching import Function, patch
from pooltrace.hooks.wrappers import Begin, End, surrounded

_MAX_CLASSES = 256  # The official instrumentor makes a cursor class for each connection.


class Hook(NamedTuple):
    like: Function  # Has the parameters of the C method.
    begin: Begin
    end: End


class Subclasses:
    """Those of one C type, with hooks by the name of their method."""

    def __init__(self, native: type, hooks: dict[str, Hook]) -> None:
        self._native = native
        self._hooks = hooks
        self.plain = _lookalike(native, native)
        self._derived = functools.lru_cache(_MAX_CLASSES)(self._derive)
        self._above = functools.lru_cache(_MAX_CLASSES)(lambda kind: _lookalike(kind, kind))

    def install(self) -> None:
        self._derived.cache_clear()
        for name, hook in self._hooks.items():
            around_native(self.plain, name, *hook)

    def replacing(self, factory: Any) -> Any:
        """A factory that is not a class, such as a function, is left as it is."""
        if factory is None or factory is self._native:
            return self.plain
        if isinstance(factory, _Alike) or not isinstance(factory, type):
            return factory
        return self._derived(factory)

    def _derive(self, kind: type) -> type:
        if not issubclass(kind, self._native):
            return kind
        try:
            hooked = {name: owner for name in self._hooks if (owner := _bypasser(kind, name))}
            for name, owner in hooked.items():
                patch(self._above(owner), name, functools.partial(_around_override, self._hooks[name]))
            bases = [
                self._above(each) if each in hooked.values() else each
                for each in kind.__mro__
                if each is kind or each in hooked.values()
            ]
            return _lookalike(kind, *bases, self.plain)
        except Exception:  # The application's class refuses to be subclassed.
            return kind


class _Alike(type):
    """Keeps `type(cursor) == DictCursor` true, and tables that are keyed by class working."""

    def __eq__(cls, other: object) -> bool:
        return cls is other or vars(cls).get("_pooltrace_original", cls) is other

    def __hash__(cls) -> int:
        return type.__hash__(vars(cls).get("_pooltrace_original", cls))


@functools.cache
def _alike(metaclass: type) -> type:
    return _Alike if metaclass is type else type(metaclass.__name__, (_Alike, metaclass), {})


def _lookalike(kind: type, *bases: type) -> type:
    """A subclass that adds nothing, not even a `__dict__`, and goes by the same name."""
    namespace = {name: getattr(kind, name) for name in ("__module__", "__qualname__", "__doc__")}
    namespace |= {"__slots__": (), "_pooltrace_original": kind}
    keywords = {"metaclass": _alike(type(kind))}
    return types.new_class(kind.__name__, bases, keywords, lambda body: body.update(namespace))


def _bypasser(kind: type, method: str) -> type | None:
    """The class whose override passes ours by: it calls the C type by name, as psycopg2's manual does."""
    for parent in reversed(kind.__mro__):
        if type(override := vars(parent).get(method)) is types.FunctionType:
            used = inspect.unwrap(override).__code__.co_names
            return parent if method in used and "super" not in used else None
    return None


def _around_override(hook: Hook, original: Function) -> Function:
    """The application names its parameters as it pleases, so `begin` gets them by their position."""
    theirs, ours, wanted = (
        inspect.getfullargspec(inspect.unwrap(each)).args[1:] for each in (original, hook.like, hook.begin)
    )
    keywords = theirs + ours[len(theirs) :]
    positions = [ours.index(name) for name in wanted if name in ours]

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return original(self, *args, **kwargs)

    def begin(owner: Any, args: Any, kwargs: Any) -> Any:
        given = [*args, *map(kwargs.get, keywords[len(args) :])]
        return hook.begin(owner, *(given[position] for position in positions))

    return functools.wraps(original)(surrounded(call, begin, hook.end))
