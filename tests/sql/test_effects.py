import pytest

from pooltrace.sql.describe import Effect, describe
from pooltrace.sql.dialects import Dialect

SPELLINGS = {
    Effect.BEGIN: [
        "begin",
        "BEGIN ISOLATION LEVEL SERIALIZABLE READ ONLY;",
        "BEGIN NOT DEFERRABLE",
        "BEGIN IMMEDIATE",
        "START TRANSACTION",
        "XA START 'a'",
    ],
    Effect.COMMIT: [
        "COMMIT",
        " /* a */ commit work ; -- b",
        "COMMIT AND CHAIN",
        "END",
        "END TRANSACTION;",
        "COMMIT PREPARED 'a'",
        "XA COMMIT 'a' ONE PHASE",
    ],
    Effect.ROLLBACK: ["ROLLBACK;", "abort", "ROLLBACK WORK", "ROLLBACK PREPARED 'to'", "XA ROLLBACK 'a'"],
    Effect.SESSION_STATE: [
        "SET search_path TO a",
        "SET SESSION statement_timeout = 1",
        "SET local.a = 1",
        "SET ROLE a",
        "SET SESSION AUTHORIZATION a",
        "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY",
        "SET @a = 1",
        "SET @@session.a = 1",
        "CREATE TEMP TABLE a (b int)",
        "CREATE GLOBAL TEMPORARY TABLE a (b int) ON COMMIT DELETE ROWS",
        "SELECT 1 INTO TEMP a",
        "DECLARE a CURSOR WITH HOLD FOR SELECT 1",
        "PREPARE a AS SELECT 1",
        "LISTEN a",
        "RESET ALL; SET a = 1; SELECT 1",
    ],
    Effect.SESSION_RESET: ["DISCARD ALL", "reset all;", "SET a = 1; CLOSE ALL; UNLISTEN *; RESET ALL;"],
    Effect.NONE: [
        "SELECT 'COMMIT'",
        "UPDATE a SET b = 1",
        "ROLLBACK TO SAVEPOINT a",
        "ROLLBACK WORK TO a",
        "BEGIN; SELECT 1; COMMIT",
        "COMMIT; nonsense",
        "BEGIN NOT ATOMIC",
        "XA END 'a'",
        "PREPARE TRANSACTION 'a'",
        "SET TRANSACTION READ ONLY",
        "SET CONSTRAINTS ALL DEFERRED",
        "SET GLOBAL a = 1",
        "SET @@global.a = 1",
        "CREATE TEMP TABLE a (b int) ON COMMIT DROP",
        "CREATE TABLE temp (a int)",
        "INSERT INTO temp SELECT 1",
        "DECLARE a CURSOR FOR SELECT 1",
        "DISCARD PLANS",
    ],
}


@pytest.mark.parametrize(("effect", "sql"), [(key, sql) for key in SPELLINGS for sql in SPELLINGS[key]])
def test_effect(effect, sql):
    assert {describe(sql, dialect).effect for dialect in Dialect} == {effect}


def test_set_local_outlasts_the_transaction_only_in_mysql():
    assert describe("SET LOCAL a = 1", Dialect.POSTGRESQL).effect is Effect.NONE
    assert describe("SET LOCAL a = 1", Dialect.MYSQL).effect is Effect.SESSION_STATE
