"""Runs the `pooltrace` command as a user would."""

import subprocess
import sys
import textwrap

from tests.support.programs import environment

POOLTRACE = [sys.executable, "-m", "pooltrace"]


def pooltrace(*arguments, folder=None, receiver=None, stdin="", **variables):
    finished = subprocess.run(
        [*POOLTRACE, *map(str, arguments)],
        env=environment(receiver, **variables),
        cwd=folder,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert "Traceback" not in finished.stderr, finished.stderr
    assert "internal fault" not in finished.stderr, finished.stderr
    return finished


def program(folder, source):
    (path := folder / "app.py").write_text(textwrap.dedent(source))
    return [sys.executable, path]


def only_line(finished):
    assert finished.returncode != 0
    assert finished.stdout == ""
    (line,) = finished.stderr.splitlines()
    return line
