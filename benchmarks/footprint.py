"""What CPU per transaction does not show: latency, memory and start-up time."""

import subprocess
import sys
import time
from statistics import median, quantiles

from benchmarks.cases import Case
from benchmarks.measuring import only_instrumentor, rotated, subjects
from tests.support.programs import environment
from tests.support.receiver import Receiver

REQUESTS_A_SECOND = 1000
_SECONDS_A_ROUND = 2
_OUTAGE = "pooltrace, Collector mute"


def steady_load(server, rounds):
    """By role: the median and 99th percentile of latency in milliseconds, and peak memory in MB."""
    with subjects(Case("steady load"), server, [_OUTAGE]) as running:
        taken = {role: [] for role in running}
        for subject in running.values():
            subject.ask("cpu", 1000)
        running[_OUTAGE].receiver.mute = True
        for turn in range(rounds):
            for role, subject in rotated(running.items(), turn):
                taken[role] += subject.ask(
                    "latencies", REQUESTS_A_SECOND * _SECONDS_A_ROUND, 1 / REQUESTS_A_SECOND
                )
                if role != _OUTAGE:
                    subject.ask("cpu", 0)
                subject.spans_received()
        running[_OUTAGE].receiver.mute = False
        return {
            role: (
                median(taken[role]) * 1e3,
                quantiles(taken[role], n=100)[98] * 1e3,
                subject.ask("peak_memory") / 1e6,
            )
            for role, subject in running.items()
        }


def start_up(server, rounds):
    with Receiver() as receiver, Receiver() as mute:
        mute.mute = True
        return _start_up(server, rounds, receiver, mute)


def _start_up(server, rounds, receiver, mute):
    """Milliseconds added to a process's run, by situation."""
    on = {"POOLTRACE_ENABLED": "true"}
    launched = {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf", **only_instrumentor("psycopg")}
    query = f"import psycopg; psycopg.connect({server.dsn!r}).execute('SELECT 1').connection.close()"
    situations = {
        "switched off": ("pass", (), {"POOLTRACE_ENABLED": "false"}),
        "switched on, no database library": ("pass", (), on),
        "switched on, psycopg imported": ("import psycopg", (), on),
        "switched on, one query run and exported": (query, (), on),
        "the same with a mute Collector": (
            query,
            (),
            on | {"OTEL_EXPORTER_OTLP_ENDPOINT": mute.http_endpoint},
        ),
        "the peer under opentelemetry-instrument, one query run and exported": (
            query,
            ("opentelemetry-instrument",),
            launched,
        ),
    }

    cached = {"PYTHONDONTWRITEBYTECODE": None}  # As after `pip install`, which compiles.

    def milliseconds(program, launcher, variables):
        command, variables = [*launcher, sys.executable], environment(receiver, **cached, **variables)
        start = time.perf_counter()
        subprocess.run(
            command, input=program, text=True, env=variables, check=True, stderr=subprocess.DEVNULL
        )
        return (time.perf_counter() - start) * 1e3

    return {
        title: median(
            milliseconds(program, launcher, variables) - milliseconds(program, (), {})
            for _ in range(rounds * (10 if program == "pass" else 1))
        )
        for title, (program, launcher, variables) in situations.items()
    }
