"""A bounded cache that is quicker to read than `lru_cache`."""

from collections.abc import Callable
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class Remembered(dict[Key, Value]):
    """Indexing it finds or makes the value. It starts again when it is full."""

    def __init__(self, make: Callable[[Key], Value], most: int = 1024) -> None:
        self._make = make
        self._most = most

    def __missing__(self, key: Key) -> Value:
        if len(self) >= self._most:
            self.clear()
        return self.setdefault(key, self._make(key))
