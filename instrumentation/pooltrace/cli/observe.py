"""Runs a command with the agent on, and makes the report. `run` and `demo` share it."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pooltrace.cli.terminal import printable

if TYPE_CHECKING:
    from pooltrace.diagnosis.report import Report

BAD_INPUT, NOT_EXECUTABLE, NOT_FOUND = 2, 126, 127

_BOOTSTRAP = Path(__file__).with_name("bootstrap")


class CommandError(Exception):
    """Ends the command with one line and a status."""

    def __init__(self, message: str, status: int = BAD_INPUT) -> None:
        super().__init__(message)
        self.status = status

    def tell(self, command: str) -> int:
        print(f"pooltrace {command}: {printable(str(self))}", file=sys.stderr)
        return self.status


class Observed(NamedTuple):
    status: int
    report: "Report"
    remark: str | None  # Why the report is empty, or may be incomplete.


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", metavar="FILE", help="also write the report as JSON")
    parser.add_argument(
        "--html", metavar="FILE", help="also write it as one page, with a timeline and waterfalls"
    )


def check_files(args: argparse.Namespace) -> None:
    """Before the program runs, and without touching an earlier report."""
    paths = [path for path in (args.json, args.html) if path is not None]
    if len(paths) > len(set(map(os.path.realpath, paths))):
        raise CommandError("--json and --html name the same file")
    for path in paths:
        if Path(path).is_fifo():  # Opening and closing it would end its reader.
            continue
        existed = os.path.lexists(path)
        _write(path, "", mode="a")
        if not existed:
            os.remove(path)


def write_files(args: argparse.Namespace, report: "Report") -> None:
    if args.json is not None:
        _write(args.json, json.dumps(report, indent=1) + "\n")
    if args.html is not None:
        from pooltrace.cli.html_report import page

        _write(args.html, page(report))


def _write(path: str, text: str, mode: str = "w") -> None:
    try:
        with open(path, mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise CommandError(f"cannot write {path!r}: {error.strerror}") from None


def observe(command: Sequence[str], environment: Mapping[str, str]) -> Observed:
    if os.name != "posix":
        raise CommandError("this needs Linux or macOS; elsewhere, set POOLTRACE_ENABLED=true and export")
    from pooltrace.cli.signals import run_to_its_end

    with tempfile.TemporaryDirectory(prefix="pooltrace-run-", ignore_cleanup_errors=True) as folder:
        switched_on = {
            "POOLTRACE_ENABLED": "true",
            "POOLTRACE_REPORT_DIR": folder,
            "PYTHONPATH": os.pathsep.join(filter(None, [str(_BOOTSTRAP), environment.get("PYTHONPATH")])),
        }
        started, clock = time.time(), time.monotonic()
        try:
            status = run_to_its_end(command, {**environment, **switched_on})
        except FileNotFoundError:
            hint = (
                f"; try: python {command[0]}"
                if os.path.isfile(command[0]) and command[0].endswith(".py")
                else ""
            )
            raise CommandError(f"command not found: {command[0]}{hint}", NOT_FOUND) from None
        except OSError as error:
            raise CommandError(f"cannot run {command[0]!r}: {error.strerror}", NOT_EXECUTABLE) from None
        seconds = time.monotonic() - clock

        from pooltrace.diagnosis.report import build_report
        from pooltrace.diagnosis.snapshots import read_run

        report = build_report(read_run(Path(folder)), started, seconds) | {"exit_status": status}
        return Observed(status, report, _remark(report, Path(folder), environment))


def _remark(report: "Report", folder: Path, environment: Mapping[str, str]) -> str | None:
    from pooltrace.integrations.registry import integrations

    if report["pools"]:
        faults = report["agent_faults"]
        return f"the agent had {faults} internal faults, so some work may be missing" if faults else None
    if report["processes"]:
        return "the program ended abruptly, within half a second of first using a database: nothing was saved"
    if any(folder.glob("*.json")):
        return "the command's environment has another release of pooltrace; use its own pooltrace command"
    if (without := folder / "python-without-agent").exists():
        python = os.fsdecode(without.read_bytes())
        return (
            f"nothing was recorded: pooltrace is not installed for {python}; install it in that environment"
        )
    if not (folder / "python-with-agent").exists():
        return "no process loaded the agent: the command must start Python, and pass on its environment"
    if "pooltrace" in environment.get("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "").lower():
        return "nothing was recorded: OTEL_PYTHON_DISABLED_INSTRUMENTATIONS keeps the agent off"
    libraries = ", ".join(
        sorted({each.package for each in integrations().values() if each.is_database}, key=str.lower)
    )
    return f"the agent was on, but no database was used through a library it knows ({libraries})"
