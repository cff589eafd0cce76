"""The end of a driver's `connect` function, which is the same for every driver that has one."""

from collections.abc import Callable
from typing import Any

from pooltrace.integrations.common.hooking import End
from pooltrace.model.events.connects import Connect

# What `begin_connect` returned. The session has to be made even where an outer layer does the timing.
Announced = tuple[Connect | None]


def ending_connect(session_of: Callable[[Any], object]) -> End:
    def end(announced: Announced, _owner: Any, connection: Any, error: BaseException | None) -> None:
        try:
            if error is None:
                session_of(connection)
        finally:
            if announced[0] is not None:
                announced[0].end(error)

    return end


def end_pool_connect(connect: Connect, _owner: Any, _connection: Any, error: BaseException | None) -> None:
    connect.end(error)
