"""Finds who awaits a task. `wait_for`, `gather` and `shield` run an acquire as a task of its own."""

from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from pooltrace.model.sites import Site, site_among

_MAX_FUTURES = 8


def awaiter_of(task: Any) -> tuple[Any, Site] | None:
    """The nearest task that waits for this one in a line of the application's, and that line."""
    reached = [task]
    for future in reached:
        for follower in _told_by(future):
            if hasattr(follower, "get_coro") and (site := site_among(list(frames_of(follower.get_coro())))):
                return follower, site
            if follower not in reached and len(reached) < _MAX_FUTURES:
                reached.append(follower)
    return None


def _told_by(future: Any) -> Iterator[Any]:
    """The futures that its callbacks are bound to, are given, or close over."""
    for callback, _context in getattr(future, "_callbacks", None) or ():
        held = [getattr(callback, "__self__", None), *getattr(callback, "args", ())]
        for cell in getattr(callback, "__closure__", None) or ():
            with suppress(ValueError):  # Not assigned yet.
                held.append(cell.cell_contents)
        yield from (each for each in held if hasattr(type(each), "_asyncio_future_blocking"))


def frames_of(coroutine: Any) -> Iterator[FrameType]:
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        yield frame
        coroutine = coroutine.cr_await
