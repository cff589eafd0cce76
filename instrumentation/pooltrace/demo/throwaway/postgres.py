"""A throwaway PostgreSQL."""

import re
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pooltrace.demo.throwaway.conda import conda_programs
from pooltrace.demo.throwaway.server import Server, running
from pooltrace.demo.throwaway.workspace import Command, output_of

_DEFAULTS = {"fsync": "off", "max_prepared_transactions": 16}


class PostgresServer(Server):
    scheme = "postgresql"
    stop_signal = signal.SIGINT
    abort_signal = signal.SIGQUIT

    def _create_data(self) -> None:
        password = self._workspace.write("password", self.password)
        self._workspace.run(
            [
                self.program.with_name("initdb"),
                "--pgdata=data",
                f"--username={self.user}",
                f"--pwfile={password}",
                "--auth=scram-sha-256",
                "--encoding=UTF8",
                "--no-locale",
                "--no-sync",
            ]
        )
        self._workspace.run(
            [self.program, "--single", "-F", "-D", "data", "-c", "exit_on_error=on", "postgres"],
            stdin=self._workspace.write("setup.sql", f"CREATE DATABASE {self.database}\n"),
        )

    def _command(self) -> Command:
        address = {"listen_addresses": self.host, "port": self.port, "unix_socket_directories": ""}
        settings = {**_DEFAULTS, **self._settings, **address}
        return [self.program, "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]

    def _is_ready(self, pid: int) -> bool:
        try:
            lines = (self.folder / "data" / "postmaster.pid").read_bytes().splitlines()
        except FileNotFoundError:
            return False
        return len(lines) >= 8 and int(lines[0]) == pid and lines[7].strip() == b"ready"


@contextmanager
def throwaway_postgres(**settings: object) -> Iterator[PostgresServer]:
    """Run PostgreSQL for the length of a `with` block. `settings` are its own, such as `max_connections`."""
    program = installed_postgres() or conda_programs("postgresql") / "postgres"
    with running(PostgresServer, program, settings) as server:
        yield server


def installed_postgres() -> Path | None:
    for folder in _likely_folders():
        # Client-only packages have some of these programs, and root's own may be closed to other users.
        if (folder / "initdb").exists() and output_of(folder / "postgres", "--version"):
            return folder / "postgres"
    return None


def _likely_folders() -> Iterator[Path]:
    if on_path := shutil.which("postgres"):
        yield Path(on_path).resolve().parent
    debian = Path("/usr/lib/postgresql").glob("*/bin")
    yield from sorted(debian, key=lambda path: [int(n) for n in re.findall(r"\d+", str(path))], reverse=True)
    if configured := output_of("pg_config", "--bindir"):
        yield Path(configured)
