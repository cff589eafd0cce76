"""Units of work. Each function takes the case and a stack's `transaction`, and returns one."""

import contextvars
import itertools
from concurrent.futures import ThreadPoolExecutor

ROWS = 100_000
BATCH = 2  # The agent does the same for any number, and more would drown that in the driver's noise.
TASKS = 200

SCHEMA = (
    "CREATE TABLE accounts (id int PRIMARY KEY, name varchar(40), balance int)",
    "INSERT INTO accounts VALUES " + ", ".join(f"({id}, 'account {id}', {id * 7})" for id in range(100)),
    "CREATE TABLE events (id int, note varchar(40))",
)

_SHORT = "SELECT id, name, balance FROM accounts WHERE id = %s"
_ORM_COLUMNS = ", ".join(
    f"accounts.{('id', 'name', 'balance')[n % 3]} AS accounts_column_{n}" for n in range(60)
)
_ORM = f"SELECT {_ORM_COLUMNS} FROM accounts WHERE accounts.id = %s ORDER BY accounts.id LIMIT 21"


def repeated(case, transaction, sql=_SHORT):
    statements = [(sql, (number % 100,)) for number in range(case.statements)]
    return lambda: transaction(statements)


def orm_sized(case, transaction):
    return repeated(case, transaction, _ORM)


def ever_new(case, transaction):
    numbers = itertools.count()
    sql = "SELECT id, name FROM accounts WHERE id = {0} AND name <> 'customer {1}' AND balance < {1}.5"
    return lambda: transaction(
        [(sql.format(n % 100, n), None) for n in itertools.islice(numbers, case.statements)]
    )


def _on_cursor(use):
    def workload(_case, transaction):
        def unit():
            with transaction.pool.connection() as connection, connection.cursor() as cursor:
                use(cursor)

        return unit

    return workload


def _iterate(cursor):
    for _ in cursor.execute(f"SELECT generate_series(1, {ROWS})"):
        pass


def _fetch_one_by_one(cursor):
    cursor.execute(f"SELECT generate_series(1, {ROWS})")
    while cursor.fetchone():
        pass


def _insert_many(cursor):
    cursor.executemany("INSERT INTO events VALUES (%s, %s)", [(n, "note") for n in range(BATCH)])
    cursor.connection.rollback()


def in_a_thread(case, transaction):
    executor, unit = ThreadPoolExecutor(1), repeated(case, transaction)
    return lambda: executor.submit(contextvars.copy_context().run, unit).result()


def thread_pool_only(_case, _transaction):
    executor = ThreadPoolExecutor(1)
    return lambda: [future.result() for future in [executor.submit(int) for _ in range(TASKS)]]


# By name: the function, and how many of the reported items one unit holds.
WORKLOADS = {
    "repeated": (repeated, 1),
    "ever-new": (ever_new, 1),
    "ORM-sized": (orm_sized, 1),
    "iteration": (_on_cursor(_iterate), ROWS),
    "fetchone": (_on_cursor(_fetch_one_by_one), ROWS),
    "executemany": (_on_cursor(_insert_many), 1),
    "in a thread": (in_a_thread, 1),
    "thread pool": (thread_pool_only, TASKS),
}
