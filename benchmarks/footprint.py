"""What CPU per transaction does not show: latency, memory and start-up time."""

import subprocess
import sys
import time
from statistics import median, quantiles

from benchmarks.cases import Case
from benchmarks.measuring import rotated, subjects
from tests.support.programs import environment
from tests.support.receiver import Receiver

REQUESTS_A_SECOND = 1000
_SECONDS_A_ROUND = 2


def steady_load(server, rounds):
    """By role: the median and 99th percentile of latency in milliseconds, and peak memory in MB."""
    with subjects(Case("steady load"), server) as running:
        taken = {role: [] for role in running}
        for subject in running.values():
            subject.ask("cpu", 1000)
        for turn in range(rounds):
            for role, subject in rotated(running.items(), turn):
                taken[role] += subject.ask(
                    "latencies", REQUESTS_A_SECOND * _SECONDS_A_ROUND, 1 / REQUESTS_A_SECOND
                )
                subject.ask("cpu", 0)
                subject.spans_received()
        return {
            role: (
                median(taken[role]) * 1e3,
                quantiles(taken[role], n=100)[98] * 1e3,
                subject.ask("peak_memory") / 1e6,
            )
            for role, subject in running.items()
        }


def start_up(server, rounds):
    """Milliseconds added to a process's run, by situation."""
    on = {"POOLTRACE_ENABLED": "true"}
    launched = {
        "OTEL_PYTHON_DISABLED_INSTRUMENTATIONS": "pooltrace",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
    }
    query = f"import psycopg; psycopg.connect({server.dsn!r}).execute('SELECT 1').connection.close()"
    situations = {
        "switched off": ("pass", (), {"POOLTRACE_ENABLED": "false"}),
        "switched on, no database library": ("pass", (), on),
        "switched on, psycopg imported": ("import psycopg", (), on),
        "switched on, one query run and exported": (query, (), on),
        "opentelemetry-instrument, one query run and exported": (
            query,
            ("opentelemetry-instrument",),
            launched,
        ),
    }

    cached = {"PYTHONDONTWRITEBYTECODE": None}  # As after `pip install`, which compiles.

    def milliseconds(program, launcher, variables):
        command, variables = [*launcher, sys.executable], environment(receiver, **cached, **variables)
        start = time.perf_counter()
        subprocess.run(command, input=program, text=True, env=variables, check=True)
        return (time.perf_counter() - start) * 1e3

    with Receiver() as receiver:
        return {
            title: median(
                milliseconds(program, launcher, variables) - milliseconds(program, (), {})
                for _ in range(rounds * (10 if program == "pass" else 1))
            )
            for title, (program, launcher, variables) in situations.items()
        }
