import pytest

from pooltrace.runtime import faults
from pooltrace.settings import Settings, read_settings


@pytest.fixture(autouse=True)
def _nothing_warned_yet():
    faults._warned.clear()


def test_values_as_people_type_them(caplog):
    typed = {
        "POOLTRACE_MIN_SPAN_DURATION": " 500 MS ",
        "POOLTRACE_LEAK_THRESHOLD": '"1m"',
        "POOLTRACE_EXPORT": "API\n",
        "POOLTRACE_SERVER_DSN": "",
        "POOLTRACE_ENABLED": "true",
    }
    assert read_settings(typed) == Settings(min_span_duration=0.5, leak_threshold=60, export="api")
    assert not caplog.records


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("POOLTRACE_LEAK_THRESHOLD", "soon"),
        ("POOLTRACE_LEAK_THRESHOLD", "0"),
        ("POOLTRACE_MIN_SPAN_DURATION", "-1s"),
        ("POOLTRACE_EXPORT", "direct"),
        ("POOLTRACE_SERVER_URL", "postgresql://app:canary@db/app"),
        ("pooltrace_export", "api"),
    ],
)
def test_a_bad_setting_warns_once_by_name_and_takes_the_default(caplog, name, value):
    assert read_settings({name: value}) == read_settings({name: value}) == Settings()
    (warning,) = caplog.messages
    assert name in warning
    assert "canary" not in warning
