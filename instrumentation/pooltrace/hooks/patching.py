from pooltrace.patching import before, patch

__all__ = ["before", "patch"]
