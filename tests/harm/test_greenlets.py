"""Under gevent our threads are greenlets: they share one signal mask, and they survive a fork."""

import signal
import subprocess
import sys
import textwrap

import pytest

from tests.support.programs import environment, run_program

PATCH = "from gevent import monkey; monkey.patch_all()\n"
IMPORTS = "import gevent, os, signal, subprocess, sys, psycopg\n"
CONNECT = 'connect = lambda: psycopg.connect(os.environ["DSN"], autocommit=True)\n'
PATCH_FIRST, PATCH_LATE = PATCH + IMPORTS + CONNECT, IMPORTS + PATCH + CONNECT


@pytest.fixture
def run(postgres, receiver, tmp_path):
    def run(head, source, **variables):
        variables |= {"DSN": postgres.dsn, "POOLTRACE_ENABLED": "1"}
        return run_program(head + textwrap.dedent(source), tmp_path, receiver, **variables)

    return run


def statements(receiver):
    return [span for span in receiver.spans() if span.name == "SELECT"]


# A bad variable makes the agent log while it sets up, and this handler then lets other greenlets run.
SWITCHING_HANDLER = """
import logging
class Switching(logging.Handler):
    def emit(self, record): gevent.sleep(0.05)
logging.getLogger().addHandler(Switching())
"""
LOGS_IN_SET_UP = {"OTEL_METRICS_EXEMPLAR_FILTER": "unknown", "OTEL_BSP_SCHEDULE_DELAY": "soon"}


@pytest.mark.parametrize("head", [PATCH_FIRST, PATCH_LATE], ids=["patched first", "patched late"])
def test_a_child_started_during_the_first_use_can_be_terminated(run, head):
    program = """
        first_use, masks = gevent.spawn(connect), set()
        gevent.sleep(0)
        child = subprocess.Popen(["sleep", "5"])
        while not first_use.dead:
            masks |= signal.pthread_sigmask(signal.SIG_BLOCK, ())
            gevent.sleep(0.001)
        child.terminate()
        print(masks, child.wait())
        """
    assert run(head + SWITCHING_HANDLER, program, **LOGS_IN_SET_UP).stdout == f"set() {-signal.SIGTERM}\n"


@pytest.mark.parametrize("head", [PATCH_FIRST, PATCH_LATE], ids=["patched first", "patched late"])
@pytest.mark.parametrize(("sampler", "spans"), [("always_on", 20), ("always_off", 0)])
def test_a_burst_at_the_first_use_is_kept(run, receiver, head, sampler, spans):
    program = """
        def job():
            with connect() as connection:
                connection.execute("SELECT 1")
        gevent.joinall([gevent.spawn(job) for _ in range(20)], raise_error=True)
        """
    run(head + SWITCHING_HANDLER, program, OTEL_TRACES_SAMPLER=sampler, **LOGS_IN_SET_UP)
    assert len(statements(receiver)) == sum(span.name == "db.connect" for span in receiver.spans()) == spans
    assert receiver.total("db.client.operation.duration") == 20
    assert receiver.total("db.client.connection.create_time") == 20


def test_children_do_not_send_what_their_parent_recorded(run, receiver, postgres):
    program = """
        with connect() as connection:
            for _ in range(500):
                connection.execute("SELECT 1")
        if (pid := os.fork()) == 0:
            gevent.sleep(1.2)  # Every interval of the agent passes.
            connect().execute("SELECT 2")
            sys.exit()
        assert os.waitpid(pid, 0)[1] == 0
        """
    finished = run(PATCH_FIRST, program, OTEL_METRIC_EXPORT_INTERVAL=300, POOLTRACE_SERVER_DSN=postgres.dsn)
    assert finished.stderr == ""
    assert len(statements(receiver)) == 501
    assert sorted(point.count for point in receiver.points("db.client.operation.duration")) == [1, 500]


def test_a_child_does_not_go_on_with_its_parents_request(postgres, receiver):
    program = """
        connect().execute("SELECT 1")
        gevent.socket.wait_read(0)
        if (pid := os.fork()) == 0:
            print("forked", flush=True)
            gevent.sleep(2.5)  # Longer than the exporter waits before it tries again.
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
        """
    variables = {"DSN": postgres.dsn, "POOLTRACE_ENABLED": "1", "OTEL_METRICS_EXPORTER": "none"}
    receiver.mute = True
    with subprocess.Popen(
        [sys.executable, "-c", PATCH_FIRST + textwrap.dedent(program)],
        env=environment(receiver, **variables),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        receiver.wait_for(lambda: receiver.requests, 30)
        process.stdin.close()
        assert process.stdout.readline() == b"forked\n"
        receiver.stop()
        receiver.mute = False
        receiver.start()
        assert process.stdout.read() == b""
    assert len(receiver.requests) == 1
