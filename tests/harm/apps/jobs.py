"""One statement as an RQ job. Named as RQ's settings too, it is imported before the worker forks."""

import os

import psycopg


def query():
    with psycopg.connect(os.environ["DSN"], autocommit=True) as connection:
        connection.execute("SELECT 1")
