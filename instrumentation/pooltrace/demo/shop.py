"""A small shop, and twelve days in its life: python shop.py DAY [--forever], with DATABASE_URL set.

It has no tables. Its rows are made up on the spot and pg_sleep stands in for work, so it can run on
anyone's server.
"""

import asyncio
import itertools
import logging
import os
import random
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import psycopg
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolTimeout

DATABASE_URL = os.environ.get("DATABASE_URL", "")
FOREVER = "--forever" in sys.argv
DAY_SECONDS = 3.0
STOCK_LOCK = random.getrandbits(63)  # An advisory lock that nobody else uses.

PRODUCTS = "SELECT id FROM generate_series(1, 20) AS products(id), pg_sleep(%s)"
PRICE = "SELECT 4.99 AS price FROM pg_sleep(%s)"

closing_time = threading.Event()


# Requests


def browse(pool: ConnectionPool) -> None:
    with pool.connection() as connection:
        connection.execute(PRODUCTS, [random.uniform(0.01, 0.03)]).fetchall()


def place_order(pool: ConnectionPool) -> None:
    with pool.connection() as connection:
        connection.execute(PRODUCTS, [random.uniform(0.02, 0.04)]).fetchall()
        connection.execute(PRICE, [random.uniform(0.02, 0.04)]).fetchone()


def sales_report(pool: ConnectionPool) -> None:
    with pool.connection() as connection:
        connection.execute("SELECT sum(sale) FROM generate_series(1, 999) AS sale, pg_sleep(0.5)").fetchone()


def reserve_stock(pool: ConnectionPool) -> None:
    with suppress(psycopg.errors.LockNotAvailable), pool.connection() as connection:
        connection.execute("SET LOCAL lock_timeout = '700ms'")
        connection.execute("SELECT pg_advisory_xact_lock_shared(%s)", [STOCK_LOCK])


def stocktake(pool: ConnectionPool) -> None:
    with pool.connection(timeout=5) as connection:
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [STOCK_LOCK])
        time.sleep(1.2)


def archive_order(pool: ConnectionPool) -> None:
    with pool.connection() as connection:
        # The server runs a held cursor's query during the commit, as it would a deferred trigger.
        connection.execute("DECLARE receipt CURSOR WITH HOLD FOR SELECT pg_sleep(0.2)")
        connection.commit()
        connection.execute("CLOSE receipt")


def export_orders(pool: ConnectionPool) -> None:
    with pool.connection() as connection, connection.cursor("orders") as cursor:
        cursor.execute("SELECT id, pg_sleep(0.001) FROM generate_series(1, 300) AS id")
        for _ in cursor:
            pass


def checkout(pool: ConnectionPool) -> None:
    with pool.connection() as connection:
        connection.execute(PRICE, [0.005]).fetchone()
        time.sleep(0.3)  # The payment service answers.
        connection.execute(PRODUCTS, [0.005]).fetchall()


_coupons = itertools.count(1)
_refused: list[object] = []


def check_coupon(pool: ConnectionPool) -> None:
    connection = pool.getconn()
    connection.execute(PRICE, [0.02]).fetchone()
    connection.commit()
    if next(_coupons) % 10 == 0:
        _refused.append(connection)
        return
    pool.putconn(connection)


def browse_without_pool() -> None:
    with psycopg.connect(DATABASE_URL) as connection:
        connection.execute(PRICE, [0.002]).fetchone()


async def show_product(pool: AsyncConnectionPool) -> None:
    async with pool.connection() as connection:
        await (await connection.execute(PRICE, [0.005])).fetchone()
    time.sleep(0.08)  # Scales a picture, without leaving the loop.


# Customers


def open_doors() -> None:
    if not FOREVER:
        signal.setitimer(signal.ITIMER_REAL, DAY_SECONDS)


def serve(*crowds: tuple[int, Callable[[], object]]) -> None:
    """Each crowd is a number of customers and what they keep asking for."""

    def customer(request: Callable[[], object]) -> None:
        while not closing_time.wait(random.uniform(0, 0.05)):
            with suppress(PoolTimeout):
                request()

    customers = [threading.Thread(target=customer, args=[ask]) for count, ask in crowds for _ in range(count)]
    open_doors()
    for each in customers:
        each.start()
    for each in customers:
        each.join()


def open_shop(*crowds: tuple[int, Callable[[ConnectionPool], None]], url: str = DATABASE_URL) -> None:
    with ConnectionPool(url, name="shop", min_size=4, timeout=0.4) as pool:
        if url == DATABASE_URL:
            pool.wait()
        serve(*((count, partial(request, pool)) for count, request in crowds))


def database_down() -> None:
    with socket.socket() as nobody_listens:
        nobody_listens.bind(("127.0.0.1", 0))
        port = nobody_listens.getsockname()[1]
        open_shop((4, browse), url=f"host=127.0.0.1 hostaddr=127.0.0.1 port={port} dbname=shop")


def no_pool() -> None:
    browse_without_pool()  # Checks that the database is there.
    serve((2, browse_without_pool))


def two_threads() -> None:
    with ConnectionPool(DATABASE_URL, name="shop", min_size=8) as pool, ThreadPoolExecutor(2) as threads:
        serve((16, lambda: threads.submit(browse, pool).result()))


async def async_shop() -> None:
    async def customer(pool: AsyncConnectionPool) -> None:
        while not closing_time.is_set():
            await show_product(pool)

    async with AsyncConnectionPool(DATABASE_URL, name="shop", min_size=4, open=False) as pool:
        await pool.wait()
        open_doors()
        await asyncio.gather(*(customer(pool) for _ in range(6)))


DAYS: dict[str, Callable[[], object]] = {
    "healthy": lambda: open_shop((2, browse), (1, place_order)),
    "pool_too_small": lambda: open_shop((22, browse), (26, place_order)),
    "slow_queries": lambda: open_shop((4, browse), (5, sales_report)),
    "lock_wait": lambda: open_shop((1, stocktake), (6, reserve_stock)),
    "slow_commit": lambda: open_shop((2, browse), (8, archive_order)),
    "slow_read": lambda: open_shop((2, browse), (6, export_orders)),
    "held_idle": lambda: open_shop((4, browse), (8, checkout)),
    "leak": lambda: open_shop((2, browse), (2, check_coupon)),
    "cannot_connect": database_down,
    "connection_churn": no_pool,
    "thread_queue": two_threads,
    "event_loop_blocked": lambda: asyncio.run(async_shop()),
}


def main() -> None:
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, lambda *_: closing_time.set())
    if not FOREVER:
        logging.disable(logging.WARNING)
    DAYS[sys.argv[1]]()


if __name__ == "__main__":
    main()
