"""What the calling thread or task is in the middle of, so that a nested call can tell.

Tasks inherit the scope they were created in, so whoever reads it checks that it is still open.
"""

from contextvars import ContextVar, Token

scope: ContextVar[object] = ContextVar("pooltrace_scope", default=None)

# Connections opened in this scope are the agent's own, and are never traced.
UNTRACED = object()


def leave(token: Token[object]) -> None:
    try:  # noqa: SIM105
        scope.reset(token)
    except ValueError:  # An abandoned coroutine is closed in whichever context collects it.
        pass
