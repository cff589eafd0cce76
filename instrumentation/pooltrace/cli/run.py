"""`pooltrace run`: run a command with the agent on, then report on standard error."""

import argparse
import os
import sys
from contextlib import suppress

from pooltrace.cli.errors import CommandError
from pooltrace.cli.observe import observe
from pooltrace.cli.report_files import add_file_arguments, check_files, write_files
from pooltrace.cli.views.escapes import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--json FILE] [--html FILE] -- COMMAND [ARGUMENT ...]"
    add_file_arguments(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="such as: python app.py")


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    try:
        if not command or not command[0]:
            raise CommandError("no command given; try: pooltrace run -- python app.py")
        check_files(args)
        status, report, remark = observe(command, os.environ)
    except CommandError as error:
        return error.tell("run")

    from pooltrace.cli.views.screen import Screen
    from pooltrace.cli.views.text_report import report_lines

    with suppress(OSError):  # The terminal may be gone, and the files are still wanted.
        if report["pools"]:
            print("", *report_lines(report, Screen.of(sys.stderr)), sep="\n", file=sys.stderr)
        if remark:
            print(f"pooltrace: {printable(remark)}", file=sys.stderr)
    try:
        write_files(args, report)
    except CommandError as error:
        failure = error.tell("run")
        return status or failure
    return status
