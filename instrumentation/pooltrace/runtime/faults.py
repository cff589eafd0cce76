"""The agent's own faults: counted, logged once, and never passed on to the application."""

import logging
import sys
import traceback
from collections.abc import Callable, Hashable
from itertools import pairwise
from types import TracebackType
from typing import ParamSpec, TypeVar

from pooltrace.runtime.signal_masks import as_the_application


class _UnlistedLogger(logging.Logger):
    """`dictConfig` and `fileConfig` disable the loggers that exist, so we leave ours for the application
    to make. Once it has named it, whatever it has set there holds."""

    def _in_force(self) -> logging.Logger:
        listed = self.manager.loggerDict.get(self.name)
        if isinstance(listed, logging.Logger):
            return listed
        unlisted = logging.Logger(self.name)  # A new one, since a logger remembers which levels are on.
        unlisted.parent = logging.getLogger()
        return unlisted

    def isEnabledFor(self, level: int) -> bool:
        return self._in_force().isEnabledFor(level)

    def handle(self, record: logging.LogRecord) -> None:
        with as_the_application():
            self._in_force().handle(record)


logger = _UnlistedLogger("pooltrace")

_MAX_DISTINCT_WARNINGS = 200
_warned: set[Hashable] = set()
count = 0

P = ParamSpec("P")
T = TypeVar("T")


def warn_once(message: str, *arguments: object) -> None:
    key = (message, arguments)
    if key not in _warned and len(_warned) < _MAX_DISTINCT_WARNINGS:
        _warned.add(key)
        logger.warning(message, *arguments)


def swallow() -> None:
    """Account for the exception being handled. Its message may quote SQL, so that is left out."""
    global count
    kind, _, trace = sys.exc_info()
    try:
        is_ours = not _interrupts_the_application(kind, trace)
    except RecursionError:
        is_ours = True
    if not is_ours:
        del trace
        raise
    count += 1
    try:
        places = [f"{frame.f_globals.get('__name__')}:{line}" for frame, line in traceback.walk_tb(trace)]
        warn_once(
            "pooltrace hit an internal fault; the application is unaffected: %s at %s",
            getattr(kind, "__name__", None),
            " > ".join(places[-4:]),
        )
    except Exception:  # Out of stack, or a log handler that raises.
        pass
    finally:
        del trace


def _interrupts_the_application(kind: type[BaseException] | None, trace: TracebackType | None) -> bool:
    """A job's time limit is raised wherever its thread happens to be, which may be in our code."""
    frames = [frame for frame, _ in traceback.walk_tb(trace)]
    for interrupted, called in pairwise(frames):
        # A signal handler is passed the frame that it interrupts.
        if not str(called.f_globals.get("__name__")).startswith("pooltrace."):
            values = list(called.f_locals.values())
            starred = [each for value in values if type(value) is tuple and len(value) < 9 for each in value]
            if any(each is interrupted for each in values + starred):
                return True
    # One that another thread has set has no frame of its own.
    name = getattr(kind, "__name__", "").lower()
    in_our_frame = str(frames[-1].f_globals.get("__name__")).startswith("pooltrace.")
    return in_our_frame and ("timeout" in name or "timelimit" in name)


def guarded(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
    try:
        return function(*args, **kwargs)
    except Exception:
        swallow()
        return None
