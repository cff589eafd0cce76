import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pooltrace.sql.dialects import Dialect
from tests.sql.reference import FRAGMENTS, assemble, check_exportable, check_no_canary_survives

pytestmark = pytest.mark.parametrize("dialect", Dialect)
seeded = settings(derandomize=True, deadline=None, max_examples=200)
any_text = st.text(st.characters(exclude_categories=()))


@seeded
@given(fragments=st.lists(st.sampled_from(FRAGMENTS), min_size=8, max_size=24))
def test_no_literal_or_comment_survives_in_any_mode_or_truncation(dialect, fragments):
    sql = assemble(fragments)
    for end in range(len(sql) + 1):
        check_no_canary_survives(sql[:end], dialect)


@seeded
@given(sql=st.one_of(any_text, any_text.map("SELECT ".__add__), st.binary().map(b"SELECT ".__add__)))
def test_any_input_gives_something_exportable(dialect, sql):
    check_exportable(sql, dialect)


@seeded
@given(value=any_text.filter(lambda value: "\\" not in value))
def test_a_plainly_quoted_value_costs_no_other_text(dialect, value):
    sql = "SELECT 'a{}' FROM t".format(value.replace("'", "''"))
    assert check_exportable(sql, dialect)[:2] == ("SELECT ? FROM t", "SELECT t")


@seeded
@given(st.data())
def test_any_order_of_keywords_can_be_summarised(dialect, data):
    verbs = "SELECT INSERT UPDATE DELETE MERGE CREATE COPY EXPLAIN DECLARE SET VACUUM XA ROLLBACK BEGIN"
    words = f"{verbs} WITH FROM JOIN USING INTO TABLE AS FOR VALUES IN ( ) [ ] , ; a 1 @"
    verb = data.draw(st.sampled_from(verbs.split()))
    rest = data.draw(st.lists(st.sampled_from(words.split())))
    assert check_exportable(" ".join([verb, *rest]), dialect).summary.startswith(verb)
