"""Beside syntax errors and unknown columns, other refusals also say that a name may be a pasted value."""

import psycopg2
import pymysql
import pytest


@pytest.mark.parametrize(
    ("driver", "sql", "values"),
    [
        (pymysql, "INSERT INTO people VALUES (1, Wolfeschlegel, Ann)", None),
        (pymysql, "USE Wolfeschlegel", None),
        (pymysql, "SELECT id FROM people WHERE id = %s AND name = Wolfeschlegel", (1, 2)),
        (psycopg2, "SET ROLE Wolfeschlegel", None),
        (psycopg2, "FETCH ALL FROM Wolfeschlegel", None),
        (psycopg2, "SELECT id FROM people WHERE id = %s AND name = Wolfeschlegel", (1, 2)),
    ],
)
def test_only_the_operation_is_exported(agent, request, driver, sql, values):
    server = request.getfixturevalue("mysql" if driver is pymysql else "postgres")
    account = {name: getattr(server, name) for name in ("host", "port", "user", "password", "database")}
    connection = driver.connect(**account)
    cursor = connection.cursor()
    cursor.execute("CREATE TEMPORARY TABLE people (id int, name text)")
    with pytest.raises((driver.Error, TypeError)):
        cursor.execute(sql, values)
    connection.close()

    assert agent.spans("execute")[-1].name == sql.split()[0]
    assert b"wolfeschlegel" not in agent.exported_bytes().lower()
