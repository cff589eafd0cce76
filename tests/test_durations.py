import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pooltrace.durations import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("500ms", 0.5),
        ("9ms", 0.009),
        ("2s", 2),
        ("1m", 60),
        ("1.5 s", 1.5),
        ("2 MIN", 120),
        ("250us", 0.00025),
        ("250\N{MICRO SIGN}s", 0.00025),
        ("1h", 3600),
        (" 30\n", 30),
        (".5", 0.5),
        ("1e-05", 0.00001),
        ("3 Seconds", 3),
        ("0", 0),
    ],
)
def test_durations_as_people_type_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("-1s", "negative"),
        ("1e999", "too large"),
        *((junk, "not a duration") for junk in ("", "nan", "inf", "ms", "1,5s", "1m30s", "2 weeks", "1 0")),
    ],
)
def test_a_refusal_names_the_text_and_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        parse_duration(text)
    assert repr(text) in str(refusal.value)


def test_a_huge_text_gets_a_short_refusal():
    with pytest.raises(ValueError, match=r"^.{,200}$"):
        parse_duration("1" * 10_000_000)


@settings(derandomize=True)
@given(st.integers(0, 10**12))
def test_units_agree(n):
    assert parse_duration(f"{n}ms") == parse_duration(f"{n}000us") == n / 1000


@settings(derandomize=True)
@given(st.text() | st.text("0123456789.e+- mshu"))
def test_any_text_is_finite_seconds_or_refused(text):
    try:
        seconds = parse_duration(text)
    except ValueError:
        return
    assert 0 <= seconds < math.inf
