"""Prints the benchmark's tables as Markdown."""

import argparse
import os
import platform
from contextlib import ExitStack
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec

import psycopg
import pymysql

from benchmarks import breakdown, footprint
from benchmarks.cases import BREAKDOWNS, HEADLINE, MATRIX
from benchmarks.measuring import added_cpu, added_cpu_by_part
from benchmarks.stacks import STACKS
from benchmarks.workloads import SCHEMA
from pooltrace.demo.throwaway.postgres import throwaway_postgres
from tests.support.mysql import throwaway_mysql


def start_server(kind, stack):
    server = stack.enter_context(
        throwaway_mysql() if kind == "mysql" else throwaway_postgres(max_connections=700)
    )
    address = {key: getattr(server, key) for key in ("host", "port", "user", "password")}
    connection = (
        pymysql.connect(database=server.database, **address)
        if kind == "mysql"
        else psycopg.connect(server.dsn)
    )
    with connection, connection.cursor() as cursor:
        for statement in SCHEMA:
            cursor.execute(statement)
        connection.commit()
    return server


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles):
    print()
    print_row(*titles)
    print("|" + "---|" * len(titles))


def show(cost):
    if cost is None:
        return "", ""
    digits = 2 if abs(cost.added) < 3 else 0
    return f"{cost.added:.{digits}f} ± {cost.spread:.{digits}f}", f"{cost.spans:.3g}"


def judge(case, peer, ours):
    if case.bar is None:
        return "", ""
    if case.compare == "absolute":
        return "", f"{case.bar} µs: {'met' if ours.added <= case.bar else '**missed**'}"
    if case.sampled and not peer.spans:
        raise SystemExit(f"The peer sent no spans in {case.title!r}, so there is nothing to compare with.")
    if peer.added < 3 * peer.spread:
        return "noise", f"{case.bar}: cannot tell"
    ratio = ours.added / peer.added * (peer.spans / ours.spans if case.compare == "per span" else 1)
    return f"{ratio:.2f}", f"{case.bar}: {'met' if ratio <= case.bar else '**missed**'}"


def missing_package(case):
    needed = "ddtrace" if case.peer == "ddtrace" else "MySQLdb" if case.stack == "mysqlclient" else None
    return needed if needed and not find_spec(needed) else None


def print_footprint(server, rounds):
    print_header(
        f"{footprint.REQUESTS_A_SECOND} requests a second", "Median, ms", "p99, ms", "Peak memory, MB"
    )
    for role, (middle, tail, memory) in footprint.steady_load(server, min(rounds, 7)).items():
        print_row(role, f"{middle:.2f}", f"{tail:.2f}", f"{memory:.0f}")
    print_header("Start-up", "Added, ms")
    for situation, added in footprint.start_up(server, min(rounds, 15)).items():
        print_row(situation, f"{added:.1f}")


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--all", action="store_true", help="the whole matrix, not just the two headline rows")
    parser.add_argument(
        "--only",
        metavar="TEXT",
        action="append",
        help="rows whose title has this text, or 'breakdown' or 'footprint'",
    )
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    cases = MATRIX if options.all else HEADLINE
    if options.only:
        cases = [case for case in MATRIX if any(text in case.title for text in options.only)]

    print(f"Python {platform.python_version()}, SDK {version('opentelemetry-sdk')}, {os.cpu_count()} cores")
    with ExitStack() as stack:
        server = cache(lambda kind: start_server(kind, stack))
        print_header("Case", "Bare, µs", "Peer adds", "Spans", "pooltrace adds", "Spans", "Ratio", "Bar")
        for case in cases:
            if package := missing_package(case):
                print_row(case.title, f"not run: {package} is not installed", *[""] * 6)
                continue
            bare, costs = added_cpu(case, server(STACKS[case.stack][1]), options.rounds)
            peer, ours = costs.get("peer"), costs["pooltrace"]
            print_row(
                case.title,
                f"{bare:.{2 if bare < 3 else 0}f}",
                *show(peer),
                *show(ours),
                *judge(case, peer, ours),
            )
        if options.all or "breakdown" in (options.only or ()):
            print_header("Added µs", *breakdown.COLUMNS)
            for case in BREAKDOWNS:
                print_row(
                    case.title, *map(round, added_cpu_by_part(case, server("postgres"), options.rounds))
                )
        if options.all or "footprint" in (options.only or ()):
            print_footprint(server("postgres"), options.rounds)


main()
