"""A parent that forks for every job imports the SDK and its exporters once, so that no job has to.

It cannot do so at the start: a child may yet patch with gevent, which must come before those imports.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

from pooltrace.telemetry.forks.slots import Slot

_JOBS_TO_BE_SURE = 2
_PACKAGES = ("pooltrace", "opentelemetry", "requests", "urllib3")


def _may_be_patched() -> bool:
    return "gevent" in sys.modules or "eventlet" in sys.modules


@contextmanager
def noting(slot: Slot | None) -> Iterator[None]:
    """In a child, around its first use."""
    before = set(sys.modules)
    yield
    ours = [name for name in list(sys.modules) if name not in before and name.split(".")[0] in _PACKAGES]
    if slot is not None and ours and not _may_be_patched():
        jobs, _ = slot.imports.read() or (0, [])
        slot.imports.write((jobs + 1, ours))


def wanted(slot: Slot) -> list[str]:
    jobs, modules = slot.imports.read() or (0, [])
    return modules if jobs >= _JOBS_TO_BE_SURE and not _may_be_patched() else []


def load(modules: list[str]) -> None:
    known = len(sys.modules)
    for name in modules:
        if name not in sys.modules:
            with suppress(ImportError):
                import_module(name)
    # The imports bring a full collection near. Every job would inherit that, and copy the whole heap for it.
    if len(sys.modules) > known and gc.isenabled():
        gc.collect()
