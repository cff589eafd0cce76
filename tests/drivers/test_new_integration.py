"""A pool that the agent has never heard of needs one file, and no list to be kept in step."""

import shutil
from pathlib import Path

import pooltrace_startup
from tests.support.programs import run_program

LIBRARY = """
import psycopg

class Pool:
    def __init__(self, dsn):
        self._dsn, self._idle = dsn, []

    def take(self):
        return self._idle.pop() if self._idle else psycopg.connect(self._dsn, autocommit=True)

    def give(self, connection):
        self._idle.append(connection)

def borrow(pool):
    return pool.take()
"""
INTEGRATION = """
from pooltrace.integrations.common.borrowing import acquiring, end_release
from pooltrace.integrations.common.hooking import around, patch
from pooltrace.integrations.integration import Integration
from pooltrace.model.events import active
from pooltrace.model.reducer.leases import Limits

def install():
    import tinypool
    from pooltrace.integrations.psycopg.driver import session_of, target_of

    def limits(owner):
        return Limits(len(owner._idle), 0, None, None, None)

    def pool_of(owner):
        return active.tracker.add_pool(owner, "tiny", target_of(owner._dsn, {}), limits)

    def begin_release(_owner, connection):
        session = session_of(connection)
        return session.begin_release(session.status)

    patch(tinypool.Pool, "take", lambda take: acquiring(take, pool_of, session_of, lambda _: "error"))
    around(tinypool.Pool, "give", begin_release, end_release)

TINYPOOL = Integration(
    "tinypool", install, private_names={"tinypool:Pool": ("_dsn", "_idle")}, requires=("psycopg",)
)
"""
APPLICATION = """
import os, tinypool
pool = tinypool.Pool(os.environ["DSN"])
connection = tinypool.borrow(pool)
connection.execute("SELECT 1")
pool.give(connection)
"""


def test_one_file_is_enough(postgres, receiver, tmp_path):
    source, copy = Path(pooltrace_startup.__file__).parent, tmp_path / "copy"
    shutil.copytree(source / "pooltrace", copy / "pooltrace")
    shutil.copy(pooltrace_startup.__file__, copy)
    (copy / "tinypool.py").write_text(LIBRARY)
    (copy / "pooltrace/integrations/on_tinypool.py").write_text(INTEGRATION)

    run_program(APPLICATION, tmp_path, receiver, POOLTRACE_ENABLED="true", PYTHONPATH=copy, DSN=postgres.dsn)
    (lease,) = (span for span in receiver.spans() if span.attributes["pooltrace.phase"] == "lease")
    assert lease.attributes["db.client.connection.pool.name"] == "tiny"
    assert Path(lease.attributes["code.file.path"]).name == "app.py"
    assert receiver.total("db.client.connection.count", {"db.client.connection.state": "idle"}) == 1

    doctor = "from pooltrace.cli.main import main; main(['doctor'])"
    assert "ok tinypool hooked" in " ".join(run_program(doctor, tmp_path, PYTHONPATH=copy).stdout.split())
