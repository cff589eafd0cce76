"""Who waits for whom on PostgreSQL, at a cost that grows no faster than the number of locks.

`pg_blocking_pids` stops the lock manager and lists everybody ahead of one waiter, so asking it about a whole
pile-up is quadratic. Past a few waiters, one reading of `pg_locks` answers for all of them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from pooltrace.diagnosis.probe.drivers import Query

_FEW_WAITERS = 8
_BLOCKERS = "SELECT pid, pg_blocking_pids(pid) FROM unnest(ARRAY{}) AS pid"
# The locks on whatever somebody waits for, in order of arrival. A parallel worker counts as its leader, and
# a prepared transaction as 0, as they do in `pg_blocking_pids`.
_CONTENDED = """
WITH locks AS (
    SELECT ROW(locktype, database, relation, page, tuple, virtualxid, transactionid, classid, objid,
               objsubid)::text AS object,
           coalesce({leader}, pid, 0) AS pid, mode, granted, {arrival} AS arrival
    FROM pg_locks LEFT JOIN pg_stat_activity USING (pid) WHERE mode <> 'SIReadLock'
)
SELECT dense_rank() OVER (ORDER BY object), pid, mode, granted
FROM locks WHERE object IN (SELECT object FROM locks WHERE NOT granted) ORDER BY arrival
"""
_BEFORE_14 = {"leader": "NULL", "arrival": "query_start"}
_SINCE_14 = {"leader": "leader_pid", "arrival": "waitstart"}

_MODES = [
    *("AccessShareLock", "RowShareLock", "RowExclusiveLock", "ShareUpdateExclusiveLock"),
    *("ShareLock", "ShareRowExclusiveLock", "ExclusiveLock", "AccessExclusiveLock"),
]
# The manual's table of conflicting lock modes. Rows and columns are in the order above.
_TABLE = [".......X", "......XX", "....XXXX", "...XXXXX", "..XX.XXX", "..XXXXXX", ".XXXXXXX", "XXXXXXXX"]
_CONFLICTS = {
    mode: [other for other, mark in zip(_MODES, row, strict=True) if mark == "X"]
    for mode, row in zip(_MODES, _TABLE, strict=True)
}

Lock = tuple[int, str]  # A backend id and a mode.


def blockers(
    query: Query, version: int, waiting: list[int], clients: Collection[int]
) -> dict[int, list[int]]:
    """For each client that waits, enough of those in its way to lead to every head of its line."""
    if len(waiting) <= _FEW_WAITERS:
        rows = query(_BLOCKERS.format(waiting)) if waiting else ()
        return {pid: sorted(set(ahead)) for pid, ahead in rows if ahead}
    objects: defaultdict[int, tuple[list[Lock], list[Lock]]] = defaultdict(lambda: ([], []))
    for number, pid, mode, granted in query(
        _CONTENDED.format(**_SINCE_14 if version >= 140000 else _BEFORE_14)
    ):
        objects[number][0 if granted else 1].append((pid, mode))
    blocked: dict[int, list[int]] = {}
    for held, queue in objects.values():
        blocked |= _blockers_in_queue(held, queue, clients)
    return blocked


def _blockers_in_queue(
    held: list[Lock], queue: Iterable[Lock], clients: Collection[int]
) -> dict[int, list[int]]:
    """A waiter is kept out by conflicting holders, and by those that keep out a conflicting waiter ahead."""
    holders = {pid for pid, _ in held}
    held_modes = {mode for _, mode in held}
    awaited: dict[str, frozenset[str]] = {}  # By the mode asked for: the held modes that must go first.
    first: dict[frozenset[str], int] = {}  # The client whose entry lists the holders of those modes.
    blocked = {}
    for pid, mode in queue:
        in_the_way = frozenset(held_modes.intersection(_CONFLICTS[mode]))
        if pid not in holders:  # A holder that asks for more goes ahead of those who wait for it.
            in_the_way = in_the_way.union(*(awaited.get(other, ()) for other in _CONFLICTS[mode]))
        awaited[mode] = in_the_way.union(awaited.get(mode, ()))
        if pid not in clients:
            continue
        if in_the_way in first and pid not in holders:
            blocked[pid] = [first[in_the_way]]
            continue
        blocked[pid] = sorted({holder for holder, held_as in held if held_as in in_the_way} - {pid})
        if blocked[pid] and pid not in holders:
            first[in_the_way] = pid
    return blocked
