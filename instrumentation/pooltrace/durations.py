"""Durations as people type them in settings and flags."""

import math
import re

_UNITS = {
    1e-6: ("us", "\N{GREEK SMALL LETTER MU}s", "usec", "microsecond", "microseconds"),
    1e-3: ("ms", "msec", "msecs", "millisecond", "milliseconds"),
    1.0: ("", "s", "sec", "secs", "second", "seconds"),
    60.0: ("m", "min", "mins", "minute", "minutes"),
    3600.0: ("h", "hr", "hrs", "hour", "hours"),
}
_SECONDS_PER_UNIT = {name: seconds for seconds, names in _UNITS.items() for name in names}
_DURATION = re.compile(r"([+-]?)((?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?)\s*(\w*)")
_LONGEST_TEXT = 64


def parse_duration(text: str) -> float:
    """Return the seconds in `500ms`, `1.5 s`, `2 MIN`, `250us`, `1h` or a bare number of seconds."""
    typed = text.strip()
    shown = repr(typed[:_LONGEST_TEXT])
    match = _DURATION.fullmatch(typed.casefold()) if len(typed) <= _LONGEST_TEXT else None
    if match is None or match[3] not in _SECONDS_PER_UNIT:
        raise ValueError(f"{shown} is not a duration: write a number and a unit, such as 500ms, 1.5s or 2m")
    sign, number, unit = match.groups()
    # Rounding undoes the product's binary noise, so that 9ms is 0.009 and not 0.009000000000000001.
    seconds = float(f"{float(number) * _SECONDS_PER_UNIT[unit]:.15g}")
    if sign == "-" and seconds:
        raise ValueError(f"{shown} is negative: a duration is zero or more")
    if math.isinf(seconds):
        raise ValueError(f"{shown} is too large for a duration")
    return seconds
