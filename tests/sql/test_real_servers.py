"""The server says what was a literal: whatever it returns as a value must not be in the description."""

import random

import psycopg
import pymysql
import pytest

from pooltrace.sql.describe import describe
from pooltrace.sql.dialects import Dialect
from tests.sql.reference import CANARY, WORD, assemble

INSIDE = [WORD] * 6 + ["'", "''", '"', "\\", "\\\\", "\\'", "$", "$$", "--", "#", "/*", "*/", "\n", "'\n'"]
POSTGRESQL_QUOTES = [("'", "'"), ("E'", "'"), ("U&'", "'"), ("N'", "'"), ("$$", "$$"), ("$a$", "$a$")]
MYSQL_QUOTES = [("'", "'"), ('"', '"'), ("_utf8mb4'", "'"), ("N'", "'"), ("/*! '", "' */")]
COMMENTS = [("/*", "*/"), ("-- ", "\n"), ("--", "\r"), ("#", "\n")]


def statements(quotes):
    chance = random.Random(0)

    def enclosed(pairs):
        opening, closing = chance.choice(pairs)
        inside = chance.choices(INSIDE, k=chance.randint(1, 4))
        # A first space and a last backslash are what a lexer that guessed the mode would trip on.
        return [opening, " ", *inside, chance.choice(["", "", "", "\\"]), closing]

    for _ in range(2000):
        comment = enclosed(COMMENTS) if chance.random() < 0.3 else []
        yield assemble([*enclosed(quotes), " ", *comment, ", ", *enclosed(quotes), " AS last"])


def check_against(cursor, refusal, quotes, dialect):
    accepted = 0
    whole = []
    for sql in statements(quotes):
        try:
            cursor.execute(sql)
        except refusal:
            continue
        text, summary, _ = describe(sql, dialect)
        assert not set(CANARY.findall(str(cursor.fetchall()))) & set(CANARY.findall(text + summary)), sql
        accepted += 1
        if "\\" not in sql and cursor.description[-1][0] == "last":
            whole.append(text.endswith("AS last"))
    assert accepted > 300
    assert sum(whole) > 0.75 * len(whole)  # dropping everything would hide every canary too


@pytest.mark.parametrize("conforming", ["on", "off"])
def test_postgresql(postgres, conforming):
    with psycopg.connect(postgres.dsn, autocommit=True) as connection:
        connection.execute(f"SET standard_conforming_strings = {conforming}")
        check_against(connection.cursor(), psycopg.DatabaseError, POSTGRESQL_QUOTES, Dialect.POSTGRESQL)


@pytest.mark.parametrize("mode", ["", "NO_BACKSLASH_ESCAPES", "ANSI_QUOTES"])
def test_mysql(mysql, mode):
    address = {name: getattr(mysql, name) for name in ("host", "port", "user", "password")}
    with pymysql.connect(**address, init_command=f"SET sql_mode = '{mode}'") as connection:
        check_against(connection.cursor(), pymysql.DatabaseError, MYSQL_QUOTES, Dialect.MYSQL)
