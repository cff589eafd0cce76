"""Wrappers whose faults leave nothing in progress."""

import functools

from pooltrace.hooks import compiled
from pooltrace.hooks.arguments import Function
from pooltrace.hooks.compiled import Begin, End, disguised
from pooltrace.hooks.recovery import stop_timing

__all__ = ["Begin", "End", "Function", "disguised", "surrounded"]

surrounded = functools.partial(compiled.surrounded, recover=stop_timing)
