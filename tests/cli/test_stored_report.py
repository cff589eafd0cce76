"""The report's JSON is a stored format. format_1/report.json is from commit eb87861: never regenerate it."""

import html
import json
import sys
from pathlib import Path
from types import UnionType
from typing import Literal, get_args, get_origin, get_type_hints, is_typeddict

import pytest

from pooltrace.cli.views.html_report import page
from pooltrace.cli.views.screen import Screen
from pooltrace.cli.views.text_report import report_lines, waterfall_lines
from pooltrace.diagnosis.report_format import Report
from tests.cli.command import pooltrace

FORMAT_1 = Path(__file__).with_name("format_1")


@pytest.fixture(scope="module")
def stored():
    report = json.loads((FORMAT_1 / "report.json").read_text())
    assert report.keys().isdisjoint({"format", "incomplete_processes"})
    return report


@pytest.fixture(scope="module")
def fresh(postgres, tmp_path_factory):
    """Today's report of the same program."""
    path = tmp_path_factory.mktemp("fresh") / "report.json"
    finished = pooltrace("run", "--json", path, sys.executable, FORMAT_1 / "orders.py", DSN=postgres.dsn)
    assert finished.returncode == 0, finished.stderr
    return json.loads(path.read_text())


def keys(value, path=()):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield (*path, key)
            yield from keys(inner, (*path, key))
    elif isinstance(value, list):
        for inner in value:
            yield from keys(inner, path)


def mismatches(value, declared, path="report"):
    """The places where a JSON value is not of its declared type."""
    origin, arguments = get_origin(declared), get_args(declared)
    if is_typeddict(declared):
        fields = get_type_hints(declared)
        yield from (f"{path}.{key} is missing" for key in declared.__required_keys__ - value.keys())
        yield from (f"{path}.{key} is not declared" for key in value.keys() - fields.keys())
        for key in value.keys() & fields.keys():
            yield from mismatches(value[key], fields[key], f"{path}.{key}")
    elif origin is UnionType:
        if value is not None:
            yield from mismatches(value, arguments[0], path)
    elif origin in (list, dict):
        for inner in value.values() if origin is dict else value:
            yield from mismatches(inner, arguments[-1], path)
    elif origin is Literal:
        if value not in arguments:
            yield f"{path} is {value!r}"
    elif not isinstance(value, int | float if declared is float else declared):
        yield f"{path} is {value!r}"


def test_plan_takes_every_figure_from_a_format_1_report():
    finished = pooltrace("plan", FORMAT_1 / "report.json", "--deadline", "2s")
    assert finished.returncode == 1
    for line in (
        "Its cause is held_idle.",
        "2.442 borrows/s x 0.6071 s held = 1.483 connections",
        "1.483 / (1 instance x 1) = 1.483",
        "1.2 s acquire = 1.2 s",
    ):
        assert line in finished.stdout


def test_both_views_show_all_of_a_format_1_report(stored):
    (pool,) = stored["pools"]
    lines = [*report_lines(stored, Screen())]
    lines += [line for request in pool["requests"] for line in waterfall_lines(request, Screen())]
    in_terminal, on_page = " ".join(" ".join(lines).split()), html.unescape(page(stored))
    for view in (in_terminal, on_page):
        for text in (
            "1.58 s, 1 process",
            "pool of 1, 3 acquires, 1 timeout (limit 1.20 s)",
            *(pool[key] for key in ("headline", "bigger_pool", "advice")),
            *pool["evidence"],
            "in a transaction 1.21 s",
            "shop/orders.py:15 checkout",
            "shop/orders.py:10 browse",
            "SELECT ? AS product",
            "thread queue",
            "A request that took 1.21 s",
            "A request that failed after 1.20 s",
            "psycopg_pool.PoolTimeout, exhausted",
        ):
            assert text in view
        assert "incomplete" not in view
    assert "shop/orders.py:15: 1.21 s, 0.37 ms in the database" in on_page
    assert "waited 1.20 s, and gave up" in on_page


def test_todays_report_has_every_key_of_format_1(stored, fresh):
    assert set(keys(stored)) - set(keys(fresh)) == set()


def test_the_declared_fields_are_true_of_both_reports(stored, fresh):
    """A new key that is declared as required fails here, before a view fails on an old file."""
    assert list(mismatches(stored, Report)) == []
    assert list(mismatches(fresh, Report)) == []
