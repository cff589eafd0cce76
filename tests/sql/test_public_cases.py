"""The OpenTelemetry semantic conventions' own sanitiser cases, which are not kept in this repository."""

import json
from pathlib import Path

import pytest

from pooltrace.sql.describe import describe
from pooltrace.sql.dialects import Dialect

CASES = Path(__file__).parents[3] / "shared" / "sql-cases" / "db-sql-test-cases.json"
if not CASES.exists():
    pytest.skip(f"OpenTelemetry's SQL test cases are not at {CASES}", allow_module_level=True)


@pytest.mark.parametrize("dialect", Dialect)
@pytest.mark.parametrize("case", json.loads(CASES.read_text()), ids=lambda case: case["name"])
def test_public_case(case, dialect):
    description = describe(case["input"]["query"], dialect)
    assert description.text in case["expected"]["db.query.text"]
    assert description.summary == case["expected"]["db.query.summary"]
