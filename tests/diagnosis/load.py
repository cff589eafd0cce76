"""An ordinary program that puts a described load on a database: python load.py '{"stack": ...}'.

A request is a list of steps, such as [["sql", 0.02], ["idle", 0.1]]. `crowds` are pairs of a number of
callers and their request; `phases` are pairs of seconds and crowds, run one after the other.
"""

import asyncio
import gc
import json
import logging
import multiprocessing
import os
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from types import SimpleNamespace
from urllib.parse import urlsplit

DEFAULTS = {"stack": "psycopg", "size": 4, "timeout": 10, "think": 0, "threads": 0, "processes": 1}
load = SimpleNamespace(**DEFAULTS | json.loads(sys.argv[1]))
URL = os.environ["DATABASE_URL"]
ADDRESS = urlsplit(URL)
LOGIN = {
    "host": ADDRESS.hostname,
    "port": ADDRESS.port,
    "user": ADDRESS.username,
    "password": ADDRESS.password,
}
DATABASE = ADDRESS.path[1:]
LOCK = random.getrandbits(62)
kept = []


def statements(step, amount):
    sleep = "sleep" if "mysql" in load.stack else "pg_sleep"
    return {
        "sql": [f"SELECT {sleep}({amount})"],
        "lock": [f"SELECT pg_advisory_xact_lock({LOCK})"],
        "lock_timeout": [f"SET LOCAL lock_timeout = {int(amount * 1000)}"],
        "statement_timeout": [f"SET LOCAL statement_timeout = {int(amount * 1000)}"],
        "slow_commit": ["CLOSE ALL", f"DECLARE held CURSOR WITH HOLD FOR SELECT pg_sleep({amount})"],
    }.get(step, [])


def turns(until):
    """The clock starts when the first request ends, so that slow imports do not use the time up."""
    yield
    while time.monotonic() < until():
        yield


def slow_rows(seconds):
    return f"SELECT pg_sleep({seconds / 20}) FROM generate_series(1, 20)"


# Each stack gives a function that borrows a connection and one that gives it back.


def psycopg():
    from psycopg_pool import ConnectionPool

    pool = ConnectionPool(
        URL,
        min_size=getattr(load, "min_size", load.size),
        max_size=load.size,
        timeout=load.timeout,
        open=True,
    )
    return pool.getconn, pool.putconn


def psycopg_null_pool():
    from psycopg_pool import NullConnectionPool

    pool = NullConnectionPool(URL, max_size=load.size, open=True)
    return pool.getconn, pool.putconn


def psycopg_without_pool():
    from psycopg import connect

    return lambda: connect(URL), lambda connection: connection.close()


def psycopg2():
    from psycopg2.pool import ThreadedConnectionPool

    pool = ThreadedConnectionPool(load.size, load.size, URL)
    return pool.getconn, pool.putconn


def sqlalchemy():
    from sqlalchemy import create_engine

    url = URL.replace("postgresql:", "postgresql+psycopg2:")
    engine = create_engine(url, pool_size=load.size, max_overflow=0, pool_timeout=load.timeout)
    return engine.raw_connection, lambda connection: connection.close()


def django():
    from django.conf import settings
    from django.db import connections

    database = {name.upper(): value for name, value in LOGIN.items()} | {"NAME": DATABASE}
    pool = {"min_size": load.size, "timeout": load.timeout}
    database |= {"ENGINE": "django.db.backends.postgresql", "OPTIONS": {"pool": pool}}
    settings.configure(DATABASES={"default": database})
    connections["default"].pool.open()
    return lambda: connections["default"], lambda connection: connection.close()


def pymysql():
    from pymysql import connect

    return lambda: connect(**LOGIN, database=DATABASE), lambda connection: connection.close()


def request(borrow, give_back, steps):
    connection = borrow()
    try:
        for step, amount in steps:
            for sql in statements(step, amount):
                with closing(connection.cursor()) as cursor:
                    cursor.execute(sql)
            if step == "idle":
                time.sleep(amount)
            elif step == "read":
                with connection.cursor("rows") as cursor:
                    cursor.execute(slow_rows(amount))
                    cursor.fetchall()
            elif step in ("keep", "drop") and random.random() < amount:
                kept.extend([connection] if step == "keep" else [])
                connection = None
                return
        connection.commit()
    finally:
        if connection is not None:
            give_back(connection)
        else:
            gc.collect(0)


def run_threads():
    borrow, give_back = globals()[load.stack]()
    executor = load.threads and ThreadPoolExecutor(load.threads)

    def caller(steps, until):
        for _ in turns(until):
            time.sleep(random.uniform(0, 2 * load.think))
            try:
                if executor:
                    executor.submit(request, borrow, give_back, steps).result()
                else:
                    request(borrow, give_back, steps)
            except Exception as error:
                failed(error)
                time.sleep(0.02)

    for seconds, crowds in load.phases:
        until = cache(lambda seconds=seconds: time.monotonic() + seconds)
        callers = [
            threading.Thread(target=caller, args=(steps, until)) for n, steps in crowds for _ in range(n)
        ]
        for each in callers:
            each.start()
        for each in callers:
            each.join()


def failed(error):
    """The database and the pool may refuse. Any other error is a fault in this program."""
    libraries = ("psycopg", "asyncpg", "sqlalchemy", "django", "pymysql", "asyncio")
    if not isinstance(error, OSError) and not type(error).__module__.startswith(libraries):
        print(repr(error), file=sys.stderr, flush=True)
        os._exit(1)


async def psycopg_async():
    from psycopg_pool import AsyncConnectionPool

    pool = AsyncConnectionPool(URL, min_size=load.size, timeout=load.timeout, open=False)
    await pool.open()

    async def give_back(connection):
        await connection.commit()
        await pool.putconn(connection)

    return pool.getconn, give_back, lambda connection, sql: connection.execute(sql), pool.close


async def asyncpg():
    from asyncpg import create_pool

    pool = await create_pool(URL, min_size=getattr(load, "min_size", load.size), max_size=load.size)

    async def close():
        pool.terminate()

    return (
        lambda: pool.acquire(timeout=load.timeout),
        pool.release,
        lambda connection, sql: connection.fetch(sql),
        close,
    )


async def aiomysql():
    from aiomysql import create_pool

    pool = await create_pool(load.size, load.size, **LOGIN, db=DATABASE, autocommit=True)

    async def execute(connection, sql):
        async with connection.cursor() as cursor:
            await cursor.execute(sql)

    async def close():
        pool.terminate()
        await pool.wait_closed()

    return pool.acquire, pool.release, execute, close


async def run_tasks():
    borrow, give_back, execute, close = await globals()[load.stack]()

    async def one_request(steps):
        connection = await borrow()
        for step, amount in steps:
            for sql in statements(step, amount):
                await execute(connection, sql)
            if step == "idle":
                await asyncio.sleep(amount)
            elif step == "block":
                time.sleep(amount)
            elif step == "keep" and random.random() < amount:
                return kept.append(connection)
        return await give_back(connection)

    async def caller(steps, until):
        for _ in turns(until):
            await asyncio.sleep(random.uniform(0, 2 * load.think))
            try:
                await one_request(steps)
            except Exception as error:
                failed(error)
                await asyncio.sleep(0.02)

    for seconds, crowds in load.phases:
        until = cache(lambda seconds=seconds: time.monotonic() + seconds)
        await asyncio.gather(*(caller(steps, until) for n, steps in crowds for _ in range(n)))
    with suppress(Exception):
        await close()


def main():
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    random.seed(1)
    if load.stack in ("psycopg_async", "asyncpg", "aiomysql"):
        asyncio.run(run_tasks())
    else:
        run_threads()


if __name__ == "__main__":
    others = [multiprocessing.get_context("fork").Process(target=main) for _ in range(load.processes - 1)]
    for process in others:
        process.start()
    main()
    for process in others:
        process.join()
