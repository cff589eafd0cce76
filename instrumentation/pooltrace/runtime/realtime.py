"""A private instance of the `time` module, out of reach of the mocks and freezers in applications' tests."""

from importlib.machinery import BuiltinImporter, ModuleSpec
from importlib.util import module_from_spec
from typing import TYPE_CHECKING

__all__ = ["time"]

if TYPE_CHECKING:
    import time
else:
    time = module_from_spec(ModuleSpec("time", BuiltinImporter))
    BuiltinImporter.exec_module(time)
