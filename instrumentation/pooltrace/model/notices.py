"""Warnings for the application's log: rate-limited, and written by our own thread.

A log handler may be slow, or may itself want a connection.
"""

from collections.abc import Hashable

from pooltrace.faults import logger
from pooltrace.model.sites import Site
from pooltrace.telemetry import names
from pooltrace.telemetry.clock import now

_QUIET_SECONDS = 60.0
_MOST_IN_THAT_TIME = 50

_posted_at: dict[Hashable, float] = {}
_unwritten: list[str] = []


def place_of(site: Site | None) -> str:
    if site is None:
        return "an unknown place"
    return repr(f"{site.attributes[names.CODE_FILE]}:{site.attributes[names.CODE_LINE]}")[1:-1]


def is_due(subject: Hashable) -> bool:
    return subject not in _posted_at and len(_posted_at) < _MOST_IN_THAT_TIME


def post(subject: Hashable, message: str) -> None:
    if is_due(subject):
        _posted_at[subject] = now()
        _unwritten.append(message)


def write() -> None:
    for subject, moment in _posted_at.copy().items():
        if now() - moment > _QUIET_SECONDS:
            _posted_at.pop(subject, None)
    while messages := _unwritten[:1]:
        del _unwritten[:1]
        logger.warning("pooltrace: %s", messages[0])


def forget() -> None:
    _posted_at.clear()
    _unwritten.clear()
