import tracemalloc

import pytest

from pooltrace.sql.describe import MAX_READ_CHARACTERS, MAX_TEXT_BYTES, describe
from pooltrace.sql.dialects import Dialect

POSTGRESQL = Dialect.POSTGRESQL


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("encode", [str, str.encode])
def test_a_huge_statement_is_not_copied(encode):
    sql = encode("INSERT INTO t VALUES (1, '" + "secret" * 2_000_000 + "')")
    assert describe(sql, POSTGRESQL)[:2] == ("INSERT INTO t VALUES (?, ...", "INSERT t")
    assert peak_bytes(lambda: describe(sql, POSTGRESQL)) < 200_000


def test_long_lists_have_few_texts_wherever_the_reading_ends():
    values = ["'" + "a" * length + "'" for length in range(80)]
    rows = {describe("INSERT t VALUES " + f"(1, {value}), " * 5000, POSTGRESQL).text for value in values}
    items = {describe("SELECT a IN (" + f"{value}, " * 5000, POSTGRESQL).text for value in values}
    assert rows == {"INSERT t VALUES (?, ?) ..."}
    assert items == {"SELECT a IN (? ..."}


def test_a_table_after_a_long_column_list_is_in_the_summary():
    columns = ", ".join(f'"größe"."column_{number}"' for number in range(600))
    text, summary, _ = describe(f'SELECT {columns} FROM "größe" WHERE a = 1', POSTGRESQL)
    assert summary == 'SELECT "größe"'
    assert MAX_TEXT_BYTES - 2 <= len(text.encode()) <= MAX_TEXT_BYTES
    assert text.endswith(" ...")


def test_a_summary_ends_on_a_whole_name():
    tables = [f"table_{number:03}" for number in range(100)]
    assert describe("SELECT * FROM " + ", ".join(tables), POSTGRESQL).summary.split()[1:] == tables[:24]


def test_half_a_name_is_no_target():
    sql = "SELECT * FROM".ljust(MAX_READ_CHARACTERS - 3) + "orders"
    assert describe(sql, POSTGRESQL)[:2] == ("SELECT * FROM ...", "SELECT")


def test_statements_that_differ_in_values_share_a_description():
    first = describe("SELECT a FROM t WHERE b IN (1, 2) AND c = 'd'", POSTGRESQL)
    assert describe("SELECT a FROM t WHERE b IN (3, -4, 5) AND c = E'e'", POSTGRESQL) is first


def test_the_cache_is_bounded():
    def describe_many():
        for number in range(1200):
            describe(f'SELECT "{"a" * 10_000}" FROM t{number}', POSTGRESQL)

    assert peak_bytes(describe_many) < 6_000_000
