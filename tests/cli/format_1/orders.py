"""The program behind report.json: a pool of one, held idle until a second caller gives up."""

import os
from concurrent.futures import ThreadPoolExecutor

from psycopg_pool import ConnectionPool, PoolTimeout


def browse(pool):
    with pool.connection() as connection:
        connection.execute("SELECT 1 AS product").fetchall()


def checkout(pool):
    with pool.connection() as connection, ThreadPoolExecutor(1) as other_caller:
        connection.execute("SELECT 2 AS price").fetchall()
        assert isinstance(other_caller.submit(browse, pool).exception(), PoolTimeout)


with ConnectionPool(os.environ["DSN"], name="shop", min_size=1, timeout=1.2) as pool:
    pool.wait()
    browse(pool)
    checkout(pool)
