"""A pool that the agent has never heard of needs one file, and no list to be kept in step."""

import shutil
from pathlib import Path

import pooltrace_startup
from tests.support.programs import run_program

GUIDE = (Path(__file__).parents[2] / "docs/development.md").read_text()
INTEGRATION = GUIDE.partition("```python\n")[2].partition("```")[0]
LIBRARY = """
import psycopg

class Timeout(Exception): ...

class Pool:
    def __init__(self, dsn):
        self.dsn, self.size, self._idle, self._lent = dsn, 1, [], 0

    def take(self):
        if self._lent == self.size:
            raise Timeout
        self._lent += 1
        return self._idle.pop() if self._idle else psycopg.connect(self.dsn, autocommit=True)

    def give(self, connection):
        self._lent -= 1
        self._idle.append(connection)

    def close(self):
        while self._idle:
            self._idle.pop().close()

def borrow(pool):
    return pool.take()
"""
APPLICATION = """
import contextlib, os, tinypool
pool = tinypool.Pool(os.environ["DSN"])
connection = tinypool.borrow(pool)
connection.execute("SELECT 1")
with contextlib.suppress(tinypool.Timeout):
    pool.take()
pool.give(connection)
pool.close()
"""


def copy_with(library, folder):
    source, copy = Path(pooltrace_startup.__file__).parent, folder / "copy"
    shutil.copytree(source / "pooltrace", copy / "pooltrace")
    shutil.copy(pooltrace_startup.__file__, copy)
    (copy / "tinypool.py").write_text(library)
    (copy / "tinypool-1.0.dist-info").mkdir()
    (copy / "tinypool-1.0.dist-info/METADATA").write_text("Name: tinypool\nVersion: 1.0\n")
    (copy / "pooltrace/integrations/on_tinypool.py").write_text(INTEGRATION)
    return copy


def test_the_guides_one_file_is_enough(postgres, receiver, tmp_path):
    copy = copy_with(LIBRARY, tmp_path)
    run_program(APPLICATION, tmp_path, receiver, POOLTRACE_ENABLED="true", PYTHONPATH=copy, DSN=postgres.dsn)
    (lease,) = (span for span in receiver.spans() if span.attributes["pooltrace.phase"] == "lease")
    assert lease.attributes["db.client.connection.pool.name"].startswith(f"{postgres.host}:{postgres.port}/")
    assert Path(lease.attributes["code.file.path"]).name == "app.py"
    assert receiver.total("db.client.connection.timeouts") == 1
    assert receiver.total("pooltrace.connections.destroyed", {"pooltrace.reason": "pool_closed"}) == 1

    doctor = "from pooltrace.cli.main import main; main(['doctor'])"
    printed = run_program(doctor, tmp_path, receiver, PYTHONPATH=copy).stdout
    assert "ok tinypool 1.0 hooked" in " ".join(printed.split())


def test_a_parameter_that_the_library_lacks_is_named(receiver, tmp_path):
    copy = copy_with(LIBRARY.replace("connection", "conn"), tmp_path)
    finished = run_program("import tinypool", tmp_path, receiver, POOLTRACE_ENABLED="true", PYTHONPATH=copy)
    assert "Pool.give, which has no parameter connection" in finished.stderr
