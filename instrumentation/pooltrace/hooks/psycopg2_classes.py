"""psycopg2's types are written in C and cannot be patched, so the application gets real subclasses.

Ours comes after the application's own classes, directly above the C type, so theirs work as before.
"""

import types
from collections.abc import Callable
from functools import lru_cache
from typing import Any

_MAX_CLASSES = 256  # The official instrumentor makes a cursor class for each connection.


def lookalike(kind: type, *bases: type) -> type:
    """A subclass that adds nothing, not even a `__dict__`, and goes by the same name."""
    namespace = {name: getattr(kind, name) for name in ("__module__", "__qualname__", "__doc__")}
    return types.new_class(kind.__name__, bases, None, lambda body: body.update(namespace, __slots__=()))


class Subclasses:
    """Those of one C type. `hooks` has a function for each method, which hooks it on the class given."""

    def __init__(self, native: type, hooks: dict[str, Callable[[type], None]]) -> None:
        self._native = native
        self._hooks = hooks
        self.plain = lookalike(native, native)
        self._derived = lru_cache(_MAX_CLASSES)(self._derive)
        self._above = lru_cache(_MAX_CLASSES)(lambda kind: lookalike(kind, kind))

    def install(self) -> None:
        self._derived.cache_clear()
        for hook in self._hooks.values():
            hook(self.plain)

    def replacing(self, factory: Any) -> Any:
        """A factory that is not a class, such as a function, is left as it is."""
        return self._derived(factory) if isinstance(factory, type) else factory

    def _derive(self, kind: type) -> type:
        if kind is self._native:
            return self.plain
        if not issubclass(kind, self._native) or issubclass(kind, self.plain):
            return kind
        try:
            bases = {each: self._above(each) for each in kind.__mro__ if self._hook_bypasses(kind, each)}
            return lookalike(kind, *({kind: kind} | bases).values(), self.plain)
        except Exception:  # The application's class refuses to be subclassed.
            return kind

    def _hook_bypasses(self, kind: type, parent: type) -> bool:
        """psycopg2's manual has overrides call the C type by name, which would pass our class by."""
        found = False
        for name, hook in self._hooks.items():
            overriders = [each for each in kind.__mro__ if type(vars(each).get(name)) is types.FunctionType]
            if overriders[-1:] == [parent] and {name, "super"} & set(_names_in(parent, name)) == {name}:
                hook(self._above(parent))
                found = True
        return found


def _names_in(kind: type, method: str) -> tuple[str, ...]:
    return vars(kind)[method].__code__.co_names  # type: ignore[no-any-return]
