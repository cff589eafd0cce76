"""Runs load.py against a real server with the recorder on, and makes the report."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

from pooltrace.diagnosis.report import build_report
from pooltrace.diagnosis.snapshots import read_run
from tests.support.programs import environment

LOAD = Path(__file__).with_name("load.py")


def steady(*crowds, seconds=2, **options):
    return {"phases": [(seconds, crowds)], **options}


def sql(seconds):
    return "sql", seconds


def staged_report(load, dsn, folder):
    """Options that are not load.py's own: `probe`, `server` ("refuses" or "silent") and `leak_threshold`."""
    with socket.socket() as stand_in:
        if "server" in load:
            stand_in.bind(("127.0.0.1", 0))
            if load["server"] == "silent":
                stand_in.listen(64)
            dsn = f"postgresql://nobody:secret@127.0.0.1:{stand_in.getsockname()[1]}/app"
        started = time.time()
        finished = subprocess.run(
            [sys.executable, LOAD, json.dumps(load)],
            env=environment(
                DATABASE_URL=dsn,
                POOLTRACE_ENABLED="true",
                POOLTRACE_REPORT_DIR=folder,
                POOLTRACE_SERVER_DSN=dsn if load.get("probe") else None,
                POOLTRACE_LEAK_THRESHOLD=load.get("leak_threshold"),
            ),
            capture_output=True,
            text=True,
            timeout=100,
        )
    assert finished.returncode == 0, finished.stderr
    assert "internal fault" not in finished.stderr, finished.stderr
    return build_report(read_run(folder), started, time.time() - started)
