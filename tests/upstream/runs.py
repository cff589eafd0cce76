"""One run of one suite, bare or with the agent, on a fresh copy of the tests and a fresh server."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.programs import environment
from tests.support.receiver import Receiver
from tests.upstream.sources import unpack

INSIDE = Path(__file__).with_name("inside")
PATIENCE_SECONDS = 420
# The caller's own settings for these libraries would aim the tests at the caller's servers.
FOREIGN_SETTINGS = ("PG", "MYSQL", "MARIADB", "PSYCOPG", "DJANGO", "PYTEST")
WORST_LAST = ("skipped", "passed", "failed")

stopping = threading.Event()  # Runs are on threads, which Ctrl-C does not reach.


@dataclass
class Run:
    log: Path
    outcomes: dict = field(default_factory=dict)
    spans: int = 0
    problems: list = field(default_factory=list)  # Whatever is wrong besides a failing test.

    def having(self, *outcomes):
        return {test for test, outcome in self.outcomes.items() if outcome in outcomes}


def run_suite(suite, records, with_agent):
    shutil.rmtree(records, ignore_errors=True)
    records.mkdir(parents=True)
    run = Run(records / "output.log")
    with (
        tempfile.TemporaryDirectory(prefix="pooltrace-upstream-") as folder,
        suite.launch() as (arguments, aim),
        Receiver() as receiver,
    ):
        unpack(suite.library.distribution, suite.library.paths, folder)
        variables = {name: None for name in os.environ if name.startswith(FOREIGN_SETTINGS)} | {
            "HOME": folder,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(INSIDE), os.environ.get("PYTHONPATH")])),
            "PYTHONHASHSEED": 0,  # Some tests take their names from sets.
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1,
            "POOLTRACE_ENABLED": with_agent,
            "UPSTREAM_RECORDS": records,
            "UPSTREAM_LEFT_OUT": json.dumps(suite.left_out),
        }
        command = [sys.executable, *arguments, *suite.parts]
        status = _execute(command, folder, environment(receiver, **variables | aim), run.log)
    for line in _lines(records / "outcomes.jsonl"):
        test, outcome = json.loads(line)
        run.outcomes[test] = max(outcome, run.outcomes.get(test, outcome), key=WORST_LAST.index)
    if status not in (0, 1):
        run.problems.append(f"the tests ended with status {status}")
    if len(run.having("passed")) <= len(run.having("failed")):
        run.problems.append("most tests did not pass")
    run.spans = _count_spans(receiver)
    if with_agent:
        run.problems += _agent_problems(run, receiver, records)
    elif receiver.requests:
        run.problems.append("the bare run exported telemetry")
    return run


def _execute(command, folder, variables, log):
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    deadline = time.monotonic() + PATIENCE_SECONDS
    try:
        while process.poll() is None and time.monotonic() < deadline:
            if stopping.wait(0.1):
                raise KeyboardInterrupt
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    return process.wait()


def _lines(path):
    return path.read_text(errors="replace").splitlines() if path.exists() else []


def _count_spans(receiver):
    bodies = (request.body for request in receiver.requests if request.signal == "traces")
    groups = (group for body in bodies for group in ExportTraceServiceRequest.FromString(body).resource_spans)
    return sum(len(scope.spans) for group in groups for scope in group.scope_spans)


def _agent_problems(run, receiver, records):
    if not run.spans:
        yield "no span arrived"
    errors = [point.value for point in receiver.points("pooltrace.agent.errors")]
    if not errors:
        yield "pooltrace.agent.errors never arrived"
    elif any(errors):
        yield f"pooltrace.agent.errors is {sum(errors):.0f}"
    # The output has what the tests' child processes logged.
    for line in dict.fromkeys(_lines(records / "agent.log") + _lines(run.log)):
        if "pooltrace hit an internal fault" in line or "pooltrace cannot hook" in line:
            yield line.strip()
