"""Plain connections to either server, for staging."""

from contextlib import closing

import psycopg
import pymysql


def connect(server):
    if server.dsn.startswith("postgres"):
        return closing(psycopg.connect(server.dsn, autocommit=True))
    login = {name: getattr(server, name) for name in ("host", "port", "user", "password", "database")}
    return closing(pymysql.connect(**login, autocommit=True))


def run(connection, *statements):
    with connection.cursor() as cursor:
        for sql in statements:
            cursor.execute(sql)
        return cursor.description and list(cursor.fetchall())


def backend_id(connection):
    return connection.info.backend_pid if hasattr(connection, "info") else connection.thread_id()
