"""Memory in which a forked child leaves notes for the sibling that comes after it.

A parent has as many slots as it has had children alive at once. They are anonymous mappings, so there is
no file to clean up and no descriptor for a daemon to close.
"""

import marshal
import mmap
import os
import struct
import threading
from typing import Any

_MOST_SLOTS = 256
_RESERVED = 0
_LENGTH = struct.Struct("q")


class Note:
    def __init__(self, most_bytes: int) -> None:
        self._memory = mmap.mmap(-1, most_bytes)  # Only the pages that are written take memory.

    def read(self) -> Any:
        (length,) = _LENGTH.unpack_from(self._memory)
        return marshal.loads(self._memory[_LENGTH.size : _LENGTH.size + length]) if length else None

    def write(self, content: Any) -> None:
        """Content that does not fit, or a kill halfway through, leaves None."""
        _LENGTH.pack_into(self._memory, 0, 0)
        if (end := _LENGTH.size + len(encoded := marshal.dumps(content))) <= len(self._memory):
            self._memory[_LENGTH.size : end] = encoded
            _LENGTH.pack_into(self._memory, 0, len(encoded))


class Slot:
    def __init__(self) -> None:
        self.holder = Note(32)  # A process id.
        self.totals = Note(2 << 20)
        self.imports = Note(64 << 10)

    def is_free(self) -> bool:
        try:
            if pid := self.holder.read():
                os.kill(pid, 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
        return False


class Slots:
    def __init__(self) -> None:
        self.own: Slot | None = None  # What our parent gave us.
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._for_children: list[Slot] = []
        self._next: dict[int, Slot] = {}  # By the thread that is forking.
        self._lock = threading.Lock()

    def before_fork(self) -> Slot | None:
        if not self._lock.acquire(False):  # This child does without.
            return None
        try:
            slot = next((each for each in self._for_children if each.is_free()), None)
            if slot is None and len(self._for_children) < _MOST_SLOTS:
                self._for_children.append(slot := Slot())
            if slot is not None:
                slot.holder.write(_RESERVED)
                self._next[threading.get_ident()] = slot
            return slot
        finally:
            self._lock.release()

    def after_fork_in_parent(self) -> None:
        self._next.pop(threading.get_ident(), None)

    def after_fork_in_child(self) -> None:
        self.own = self._next.get(threading.get_ident())
        self._start_afresh()
        if self.own is not None:
            self.own.holder.write(os.getpid())
