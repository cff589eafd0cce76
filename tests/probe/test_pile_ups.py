"""Many sessions waiting at once: the probe's work stays linear, and its answers stay the server's."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest

from pooltrace.diagnosis.probe import drivers
from pooltrace.diagnosis.probe.address import parse_address
from pooltrace.diagnosis.probe.blame import root_blockers
from pooltrace.diagnosis.probe.snapshots import take_snapshot
from tests.probe.clients import backend_id, connect, run
from tests.support.agent import wait_until

WAITERS = 60
INNODB_REFRESH = 0.11  # Its transaction table changes only after 0.1 s without a reader.
TABLE_MODES = [
    *("access share", "row share", "row exclusive", "share update exclusive"),
    *("share", "share row exclusive", "exclusive", "access exclusive"),
]


class Stage:
    def __init__(self, server, stack):
        self.server, self.stack = server, stack
        self.is_postgres = server.dsn.startswith("postgres")
        self.observer = stack.enter_context(connect(server))
        self.threads = ThreadPoolExecutor(100)
        self.sessions = []
        self.asked, self.ids_received = [], 0

    def session(self, *statements):
        connection = self.stack.enter_context(connect(self.server))
        self.sessions.append(backend_id(connection))
        run(connection, "begin", *statements)
        return connection

    def send(self, sql, connection=None):
        """Returns the backend id once the statement has ended or, on PostgreSQL, waits for a lock."""
        connection = connection or self.session()
        backend = backend_id(connection)
        sent = self.threads.submit(run, connection, sql)
        if self.is_postgres:
            waits = f"select from pg_locks where pid = {backend} and waitstart is not null"
            wait_until(lambda: sent.done() or run(self.observer, f"select exists({waits})")[0][0])
        return backend

    def roots(self, waiters, version=None):
        """The heads of each waiter's line, from the first snapshot that has this many waiters."""
        address = parse_address(self.server.dsn)
        with closing(drivers.connect(drivers.find_driver(address.system), address)) as link:

            def query(sql):
                self.asked.append(sql)
                rows = link.query(sql.replace("@@version", repr(version)) if version else sql)
                if "lock_waits" in sql or "pg_locks LEFT" in sql:
                    self.ids_received += len(rows)
                self.ids_received += sum(len(value) for row in rows for value in row if type(value) is list)
                return rows

            def complete():
                time.sleep(0 if self.is_postgres else INNODB_REFRESH)
                self.asked, self.ids_received = [], 0
                snapshot = take_snapshot(address.system, query)
                return len(snapshot.blocked) == waiters and snapshot

            blocked = wait_until(complete).blocked
        self.ids_kept = sum(map(len, blocked.values()))
        return {waiter: root_blockers(blocked, waiter) for waiter in blocked}

    def end(self):
        for backend in reversed(self.sessions):
            run(
                self.observer,
                f"select pg_terminate_backend({backend})" if self.is_postgres else f"kill {backend}",
            )
        self.threads.shutdown()


@contextmanager
def staged(server):
    with ExitStack() as stack:
        stage = Stage(server, stack)
        run(stage.observer, "drop table if exists piled", "create table piled (id int primary key, n int)")
        run(stage.observer, "insert into piled values (10, 0), (20, 0), (30, 0)")
        try:
            yield stage
        finally:
            stage.end()


def update(row):
    return f"update piled set n = n + 1 where id = {row}"


@pytest.mark.parametrize("name", ["postgres", "mysql"])
def test_two_hot_rows_and_a_chain(request, name):
    with staged(request.getfixturevalue(name)) as stage:
        first, second = (backend_id(stage.session(update(row))) for row in (10, 20))
        middle = stage.send(update(10), stage.session(update(30)))
        expected = {middle: (first,)}
        for row, root in ((10, first), (20, second), (30, first)):
            expected |= {stage.send(update(row)): (root,) for _ in range(WAITERS // 3)}

        assert stage.roots(WAITERS + 1) == expected
        assert stage.ids_received < 2 * WAITERS


def test_readers_queued_behind_a_migration_on_postgresql(postgres):
    with staged(postgres) as stage:
        readers = tuple(sorted(backend_id(stage.session("select from piled")) for _ in range(20)))
        waiters = [stage.send("alter table piled add extra int")]
        waiters += [stage.send("select from piled") for _ in range(WAITERS - 1)]

        assert stage.roots(WAITERS) == dict.fromkeys(waiters, readers)
        assert max(stage.ids_received, stage.ids_kept) <= WAITERS + len(readers)


@pytest.mark.parametrize("seed", range(8))
def test_any_mix_of_table_locks_has_the_roots_that_postgresql_gives(postgres, seed):
    draw = random.Random(seed)
    with staged(postgres) as stage:
        weak_first = draw.choices(TABLE_MODES[:5], k=8) + draw.choices(TABLE_MODES, k=8)
        for mode in [*weak_first, "access exclusive", *draw.choices(TABLE_MODES, k=9)]:
            stage.send(f"lock table piled in {mode} mode")
        answers = run(stage.observer, "select pid, pg_blocking_pids(pid) from pg_stat_activity")
        truth = {pid: ahead for pid, ahead in answers if ahead}

        assert stage.roots(len(truth)) == {pid: root_blockers(truth, pid) for pid in truth}
        assert not any("pg_blocking_pids" in sql for sql in stage.asked)


def test_shared_locks_queued_behind_a_writer_on_mysql(mysql):
    share = "select n from piled where id = 10 lock in share mode"
    with staged(mysql) as stage:
        # MariaDB numbers only the transactions that have written.
        sessions = [stage.session(f"insert into piled values ({100 + n}, 0)") for n in range(14)]
        holders, writer, readers = sessions[:2], sessions[7], sessions[2:7] + sessions[8:]
        for holder in holders:
            run(holder, share)
        waiters = [stage.send("select n from piled where id = 10 for update", writer)]
        stage.roots(1)
        waiters += [stage.send(share, reader) for reader in readers]

        assert stage.roots(len(waiters)) == dict.fromkeys(waiters, tuple(map(backend_id, holders)))


def test_a_gap_and_the_row_after_it_have_their_own_holders_on_mysql(mysql):
    with staged(mysql) as stage:
        gap, row = (
            backend_id(stage.session(update(each), f"insert into piled values ({100 + each}, 0)"))
            for each in (15, 20)
        )
        expected = {stage.send(f"insert into piled values ({n}, 0)"): (gap,) for n in range(11, 20)}
        expected |= {stage.send(update(20)): (row,) for _ in range(9)}

        assert stage.roots(len(expected)) == expected


@pytest.mark.parametrize(
    ("versions", "is_safe"),
    [(["8.0.39-log", "8.0.4", "8.3.0", "8.4.2", "9.0.1"], False), (["8.0.40-31", "8.4.3", "9.1.0"], True)],
)
def test_the_lock_tables_are_not_read_on_a_mysql_that_this_can_stall(mysql, versions, is_safe):
    with staged(mysql) as stage:
        stage.session(update(10))
        waiter = stage.send(update(10))
        for version in versions:
            assert list(stage.roots(1, version)) == [waiter]
            assert any("data_lock" in sql for sql in stage.asked) is is_safe
