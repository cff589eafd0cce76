"""A private temporary folder and the one process running in it, neither of which outlives its owner."""

import contextlib
import os
import pwd
import re
import signal
import stat
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pooltrace.demo.throwaway import watchdog
from pooltrace.demo.throwaway.errors import ThrowawayError

Command = Sequence[str | Path]

PATIENCE_SECONDS = 90


def unprivileged() -> dict[str, Any]:
    """Subprocess arguments that give up root, which database servers refuse to run as."""
    if os.geteuid() != 0:
        return {}
    try:
        nobody = pwd.getpwnam("nobody")
    except KeyError:
        raise ThrowawayError("a server cannot run as root, and there is no user `nobody` to run it") from None
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def output_of(*command: str | Path) -> str:
    """What a quick command prints when the server's user runs it; empty if that user cannot."""
    try:
        printed: str = subprocess.check_output(
            command, cwd="/", text=True, stderr=subprocess.DEVNULL, timeout=30, **unprivileged()
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return printed.strip()


class Workspace:
    def __init__(self, name: str, abort_signal: signal.Signals) -> None:
        self._account = unprivileged()
        self._abort_signal = abort_signal
        self._owner = os.getpid()
        self.process: subprocess.Popen[bytes] | None = None
        self.folder = Path(tempfile.mkdtemp(prefix=f"pooltrace-{name}-", dir=self._temporary_root()))
        # In a session of its own, so that a signal to the owner's whole process group spares it.
        self._watchdog = subprocess.Popen(
            [sys.executable, "-IS", watchdog.__file__, self.folder, str(int(abort_signal)), str(self._owner)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self._hand_over(self.folder)

    def write(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.write_text(text, encoding="utf-8")
        self._hand_over(path)
        return path

    def spawn(self, command: Command, stdin: Path = Path(os.devnull)) -> subprocess.Popen[bytes]:
        # The caller's PGPORT, PGDATA, MYSQL_HOME and the like are meant for another server.
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("PG", "MYSQL", "MARIADB"))}
        environment |= {"HOME": str(self.folder), "TMPDIR": str(self.folder), "LC_ALL": "C"}
        try:
            with (self.folder / "log").open("wb") as log, stdin.open("rb") as source:
                self.process = subprocess.Popen(
                    command,
                    stdin=source,
                    stdout=log,
                    stderr=log,
                    cwd=self.folder,
                    env=environment,
                    start_new_session=True,
                    **self._account,
                )
        except OSError as error:
            raise ThrowawayError(f"cannot run {command[0]}: {error.strerror}") from error
        self._tell_watchdog(self.process.pid)
        return self.process

    def run(self, command: Command, stdin: Path = Path(os.devnull)) -> None:
        process = self.spawn(command, stdin)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(PATIENCE_SECONDS)
        self.end_process(signal.SIGKILL)
        if process.returncode:
            raise ThrowawayError(f"{Path(command[0]).name} failed: {self.complaint()}")

    def end_process(self, how: signal.Signals) -> None:
        if self.process is None:
            return
        for attempt in (how, signal.SIGKILL):
            if self.process.poll() is None:
                with contextlib.suppress(subprocess.TimeoutExpired, ProcessLookupError):
                    os.killpg(self.process.pid, attempt)
                    self.process.wait(30)
        self._tell_watchdog(0)
        self.process = None

    def log(self) -> str:
        """What the latest process has printed."""
        return (self.folder / "log").read_text(encoding="utf-8", errors="replace")

    def complaint(self) -> str:
        lines = self.log().strip().splitlines()
        errors = [line for line in lines if re.search(r"\b(error|fatal|panic)\b", line, re.IGNORECASE)]
        return (errors or lines[-1:] or ["it gave no reason"])[0]

    def close(self) -> None:
        if os.getpid() != self._owner:  # A forked child is leaving the owner's `with` block.
            return
        try:
            self.end_process(self._abort_signal)
        finally:
            self._watchdog.communicate(b"end\n")

    def _tell_watchdog(self, group: int) -> None:
        assert self._watchdog.stdin is not None
        self._watchdog.stdin.write(b"%d\n" % group)

    def _hand_over(self, path: Path) -> None:
        if self._account:
            os.chown(path, self._account["user"], self._account["group"])

    def _temporary_root(self) -> Path:
        root = Path(tempfile.gettempdir()).resolve()
        open_to_all = all(folder.stat().st_mode & stat.S_IXOTH for folder in (root, *root.parents))
        return root if open_to_all or not self._account else Path("/tmp")
