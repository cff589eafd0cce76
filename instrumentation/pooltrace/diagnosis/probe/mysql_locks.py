"""Who waits for whom in InnoDB.

The server's table pairs each waiter with everybody ahead of it, so it is quadratic in a pile-up. Those in one
long queue have the same heads of the line, and the probe asks about only one of them.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from pooltrace.diagnosis.probe.drivers import Query

_SHORT_QUEUE = 8
_MAX_ASKED = 1000
_MAX_PAIRS = 10_000
_MAX_ROUNDS = 4
_PAIRS = {
    "mariadb": "SELECT requesting_trx_id, blocking_trx_id FROM information_schema.innodb_lock_waits "
    "WHERE requesting_trx_id IN ({}) LIMIT {}",
    "mysql": "SELECT requesting_engine_transaction_id, blocking_engine_transaction_id "
    "FROM performance_schema.data_lock_waits WHERE requesting_engine_transaction_id IN ({}) LIMIT {}",
}


class Transaction(NamedTuple):
    backend_id: int
    id: int  # MariaDB numbers every read-only transaction 0.
    awaited_lock: str | None
    operation: str | None


def stalls_on_reading_locks(system: str, version: str) -> bool:
    """MySQL bug 112035: until October 2024, reading the lock tables kept all transactions from locking."""
    number = tuple(map(int, re.findall(r"\d+", version)[:3]))
    return system == "mysql" and not (
        (8, 0, 40) <= number < (8, 1) or (8, 4, 3) <= number < (9,) or number >= (9, 1)
    )


def blockers(query: Query, system: str, transactions: list[Transaction]) -> dict[int, list[int]]:
    """For the waiters, enough of those in their way to lead to every head of their line."""
    owners = {each.id: each.backend_id for each in transactions if each.id}
    ids = {backend_id: transaction for transaction, backend_id in owners.items()}
    queues = _queues(system, transactions)
    asked = {next((each for each in queue if each in ids), queue[0]): queue for queue in queues[:_MAX_ASKED]}
    blocked: dict[int, list[int]] = {}
    for _ in range(_MAX_ROUNDS):
        if not (wanted := ", ".join(str(ids[each]) for each in asked if each in ids)):
            break
        ahead: defaultdict[int | None, set[int]] = defaultdict(set)
        for waiter, holder in query(_PAIRS[system].format(wanted, _MAX_PAIRS)):
            if int(holder) in owners:
                ahead[owners.get(int(waiter))].add(owners[int(holder)])
        asked = _answer(asked, ahead, blocked)
    return blocked


def _answer(
    asked: Mapping[int, list[int]], ahead: Mapping[int | None, set[int]], blocked: dict[int, list[int]]
) -> dict[int, list[int]]:
    """Fills in `blocked`. Where one waits only for others in its queue, returns one of those to ask next."""
    again = {}
    for waiter, queue in asked.items():
        in_the_way = ahead.get(waiter, set())
        if outside := in_the_way.difference(queue):
            blocked |= {each: [waiter] for each in queue} | {waiter: sorted(outside)}
        elif in_the_way:
            again[min(in_the_way)] = queue
    return again


def _queues(system: str, transactions: list[Transaction]) -> list[list[int]]:
    """The longest first. Each waiter of a short queue is a queue of its own, so that it is asked about."""
    # An insert waits for the gap before a row, which others may hold than those who hold the row.
    queues = defaultdict(list)
    for each in transactions:
        if each.awaited_lock:
            queues[_locked_object(system, each.awaited_lock), each.operation].append(each.backend_id)
    long = sorted((queue for queue in queues.values() if len(queue) > _SHORT_QUEUE), key=len, reverse=True)
    return long + [[each] for queue in queues.values() if len(queue) <= _SHORT_QUEUE for each in queue]


def _locked_object(system: str, lock_id: str) -> tuple[str, ...]:
    """A lock id has the transaction, then a table or a space, page and slot, and on MySQL an address."""
    fields = tuple(lock_id.split(":"))
    if system == "mariadb":
        return fields[1:]
    return fields[-4:-1] if len(fields) > 4 else fields[-2:-1]
