"""What the calling thread or task is in the middle of, so that a nested call can tell.

Tasks inherit the scope they were created in, so whoever reads it checks that it is still open.
"""

from contextvars import ContextVar

scope: ContextVar[object] = ContextVar("pooltrace_scope", default=None)

# Connections opened in this scope are the agent's own, and are never traced.
UNTRACED = object()


def leave(inner: object, outer: object) -> None:
    """An abandoned coroutine is closed in whichever context collects it, where `inner` is not the scope."""
    if scope.get() is inner:
        scope.set(outer)
