"""A fault as a call ends leaves nothing in progress."""

import sys

import psycopg
import psycopg_pool
import pytest


class Failing(psycopg.Cursor):
    """Fails the agent's first look at its connection once there is a result."""

    failing = False

    @property
    def _conn(self):
        if self.failing and sys._getframe(1).f_globals["__name__"].startswith("pooltrace") and self.pgresult:
            self.failing = False
            raise RuntimeError
        return self._connection

    @_conn.setter
    def _conn(self, connection):
        self._connection = connection


def copy(cursor):
    with cursor.copy("COPY (SELECT 1) TO STDOUT") as rows:
        list(rows)


@pytest.mark.parametrize(
    "run",
    [lambda cursor: cursor.execute("SELECT 1"), lambda cursor: list(cursor.stream("SELECT 1")), copy],
    ids=["execute", "stream", "copy"],
)
def test_a_statement_is_over_when_its_call_returns(agent, postgres, run):
    with psycopg_pool.NullConnectionPool(postgres.dsn) as pool, pool.connection() as connection:
        cursor = Failing(connection)
        cursor.failing = True
        run(cursor)
        before, after = agent.seconds(), agent.seconds()
        assert after["execute"] == before["execute"] > 0
        assert sum(after.values()) > sum(before.values())
    agent.expected_faults = 1
