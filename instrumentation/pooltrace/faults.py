"""The agent's own faults: counted, logged once, and never passed on to the application."""

import logging
import sys
import traceback
from collections.abc import Callable, Hashable
from typing import ParamSpec, TypeVar

logger = logging.getLogger("pooltrace")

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
    count += 1
    kind, _, trace = sys.exc_info()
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


def guarded(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
    try:
        return function(*args, **kwargs)
    except Exception:
        swallow()
        return None
