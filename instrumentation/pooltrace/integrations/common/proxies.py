"""Other instrumentors hand out proxies, while a driver's own methods see the connection inside."""

from typing import Any

from pooltrace.model.sessions import Session, sessions

_MAX_LAYERS = 8


def unproxied(connection: Any) -> Any:
    """Sessions are kept under the id of what this returns."""
    for _ in range(_MAX_LAYERS):
        if id(connection) in sessions or (inner := getattr(connection, "__wrapped__", None)) is None:
            break
        connection = inner
    return connection


def known_session(connection: Any) -> Session | None:
    return sessions.get(id(connection)) or sessions.get(id(unproxied(connection)))
