"""What an integration patches with. A fault in one of these wrappers leaves nothing in progress."""

from functools import partial

from pooltrace import patching
from pooltrace.integrations.common.recovery import stop_timing
from pooltrace.patching import before, patch, wrappers
from pooltrace.patching.arguments import Function
from pooltrace.patching.wrappers import Begin, End, disguised

__all__ = ["Begin", "End", "Function", "around", "before", "disguised", "patch", "surrounded"]

around = partial(patching.around, recover=stop_timing)
surrounded = partial(wrappers.surrounded, recover=stop_timing)
