"""The `--json` and `--html` options of the commands that make a report."""

import argparse
import json
import os
from pathlib import Path

from pooltrace.cli.errors import CommandError
from pooltrace.diagnosis.report_format import Report


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", metavar="FILE", help="also write the report as JSON")
    parser.add_argument(
        "--html", metavar="FILE", help="also write it as one page, with a timeline and waterfalls"
    )


def check_files(args: argparse.Namespace) -> None:
    """Finds a file that cannot be written before the program runs. An earlier report is left as it is."""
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


def write_files(args: argparse.Namespace, report: Report) -> None:
    if args.json is not None:
        _write(args.json, json.dumps(report, indent=1) + "\n")
    if args.html is not None:
        from pooltrace.cli.views.html_report import page

        _write(args.html, page(report))


def _write(path: str, text: str, mode: str = "w") -> None:
    try:
        with open(path, mode, encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise CommandError(f"cannot write {path!r}: {error.strerror}") from None
