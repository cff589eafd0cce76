"""Finds the application's line behind a call, past the frames of libraries and frameworks."""

import os
import sys
from inspect import CO_ASYNC_GENERATOR, CO_GENERATOR
from types import CodeType, FrameType
from typing import Any

from pooltrace.model.targets import exportable
from pooltrace.telemetry import names
from pooltrace.telemetry.records import Value

# The registry adds the packages that the integrations declare.
passed_through = {
    "pooltrace",
    "wrapt",
    "opentelemetry",
    "sentry_sdk",
    "ddtrace",
    "logfire",
    "greenlet",
    "gevent",
}
# Beyond an event loop or a request's dispatcher lies only the line that started it, or the web server.
_DISPATCHERS = {
    *("asyncio.events", "asyncio.base_events", "asyncio.runners", "asgiref.current_thread_executor"),
    *("django.core.handlers.base", "django.core.handlers.exception", "starlette.routing"),
}
_STANDARD_LIBRARY = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_MAX_CACHED = 4096

_APPLICATION, _LIBRARY, _END = 1, 2, 3


class Site:
    __slots__ = ("_code", "attributes", "is_generator", "label")

    def __init__(self, frame: FrameType) -> None:
        self._code: CodeType = frame.f_code  # Its id is in the cache's key, so it has to stay alive.
        path, line = frame.f_code.co_filename, frame.f_lineno or 0
        function = getattr(frame.f_code, "co_qualname", frame.f_code.co_name)
        self.is_generator = bool(frame.f_code.co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR))
        self.label = exportable(f"{os.path.basename(path)}:{line}")
        self.attributes: dict[str, Value] = {
            names.CODE_FILE: exportable(path[-200:]),
            names.CODE_LINE: line,
            names.CODE_FUNCTION: exportable(f"{frame.f_globals.get('__name__')}.{function}"),
        }


_roles: dict[str, int] = {}
_sites: dict[tuple[int, int], Site] = {}


def call_site(own_frames: int = 1) -> Site | None:
    """`own_frames` counts the innermost frames that are known to be ours, this one included."""
    frame: Any = sys._getframe(own_frames)
    try:  # Every borrow comes here, and nearly always from files and a line that have been seen before.
        while _roles[frame.f_code.co_filename] is _LIBRARY:
            frame = frame.f_back
        site = _sites[id(frame.f_code), frame.f_lasti]
    except (AttributeError, KeyError):
        return _search_from(frame)
    return _user_of_helper(frame) or site if site.is_generator else site


def _search_from(frame: FrameType | None, in_parent_greenlet: bool = False) -> Site | None:
    while frame is not None:
        role = _roles.get(frame.f_code.co_filename) or _role_of(frame)
        if role == _END:
            return None
        if role == _APPLICATION:
            site = _sites.get((id(frame.f_code), frame.f_lasti)) or _new_site(frame)
            return _user_of_helper(frame) or site if site.is_generator else site
        frame = frame.f_back
    # SQLAlchemy runs its async calls in a greenlet, whose stack stops short of the caller.
    if in_parent_greenlet or "greenlet" not in sys.modules:
        return None
    return _search_from(getattr(sys.modules["greenlet"].getcurrent().parent, "gr_frame", None), True)


def _user_of_helper(frame: FrameType) -> Site | None:
    """Everyone borrows on the same line of a `@contextmanager` helper, so the `with` line says more."""
    entering = frame.f_back
    user = entering and entering.f_back
    if entering is None or user is None or entering.f_globals.get("__name__") != "contextlib":
        return None
    site = site_among([user])
    return site and ((site.is_generator and _user_of_helper(user)) or site)


def site_among(frames: list[FrameType]) -> Site | None:
    """For the frames of a suspended task, innermost last."""
    for frame in reversed(frames):
        if (_roles.get(frame.f_code.co_filename) or _role_of(frame)) == _APPLICATION:
            return _sites.get((id(frame.f_code), frame.f_lasti)) or _new_site(frame)
    return None


def _role_of(frame: FrameType) -> int:
    path, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
    standard = path.startswith(_STANDARD_LIBRARY) and "-packages" not in path
    role = _LIBRARY if standard or module.partition(".")[0] in passed_through else _APPLICATION
    if module in _DISPATCHERS:
        role = _END
    # Generated code shares names such as "<string>" among its authors.
    if path != "<string>" and len(_roles) < _MAX_CACHED:
        _roles[path] = role
    return role


def _new_site(frame: FrameType) -> Site:
    if len(_sites) >= _MAX_CACHED:
        _sites.clear()
    return _sites.setdefault((id(frame.f_code), frame.f_lasti), Site(frame))
