"""The tracker of the current runtime, which sets it before any hook is installed.

A fork or `uninstrument` replaces it. So hooks look it up for each call, and keep none of its objects.
"""

from collections.abc import Callable

from pooltrace.model.events.tracker import Tracker

tracker: Tracker


def use(current: Tracker) -> None:
    globals()["tracker"] = current


def look_up_each_time(find: Callable[[], Tracker]) -> None:
    """For a server that forks without telling Python: from now on, reading `tracker` calls `find`."""

    def missing(name: str) -> Tracker:
        if name != "tracker":
            raise AttributeError(name)
        return find()

    globals()["__getattr__"] = missing
    globals().pop("tracker", None)
