"""However its owner ends, the server stops and its folder goes."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pooltrace.demo.throwaway.postgres import throwaway_postgres

OWNER = """
import os, signal, sys
from pooltrace.demo.throwaway.postgres import throwaway_postgres

signal.signal(signal.SIGINT, signal.default_int_handler)
with throwaway_postgres() as server:
    if os.fork() == 0:
        sys.exit()  # A child that leaves the block must not take the server with it.
    os.wait()
    if os.fork() == 0:
        os.setsid()
        sys.stdin.read()  # A child that outlives the owner must not keep the server.
        os._exit(0)
    print(server.port, server.folder, flush=True)
    sys.stdin.read()
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_an_exception_passes_through_and_ends_the_server():
    with pytest.raises(FileNotFoundError, match="the caller's"), throwaway_postgres() as server:
        raise FileNotFoundError("the caller's")
    assert not is_listening(server.port)
    assert not server.folder.exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_a_signal_to_the_owner_s_group_ends_the_server(how):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER], text=True, start_new_session=True, **pipes) as owner:
        port, folder = owner.stdout.readline().strip().split(maxsplit=1)
        assert is_listening(int(port))
        os.killpg(owner.pid, how)
        assert owner.wait() == -how
        deadline = time.monotonic() + 30
        while Path(folder).exists():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        assert not is_listening(int(port))
