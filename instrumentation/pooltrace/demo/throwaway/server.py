"""What every throwaway server does: set up, start, stop and vanish."""

import secrets
import signal
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import ClassVar, TypeVar

from pooltrace.demo.throwaway.errors import ThrowawayError
from pooltrace.demo.throwaway.workspace import PATIENCE_SECONDS, Command, Workspace

_PORT_ATTEMPTS = 3


class Server(ABC):
    """A server on loopback whose `user` may do anything. Its owner's process starts and stops it."""

    scheme: ClassVar[str]
    stop_signal: ClassVar[signal.Signals]
    abort_signal: ClassVar[signal.Signals]

    host = "127.0.0.1"
    user = "pooltrace"
    database = "app"

    def __init__(self, program: Path, workspace: Workspace, settings: Mapping[str, object]) -> None:
        self.program = program
        self.folder = workspace.folder
        self.password = secrets.token_hex(16)
        self.port = 0
        self._workspace = workspace
        self._settings = settings

    @property
    def dsn(self) -> str:
        return f"{self.scheme}://{self.user}:{self.password}@{self.host}:{self.port}/{self.database}"

    def start(self) -> None:
        """Start again after `stop()`, with the same port and data. Returns once it accepts connections."""
        if self._workspace.process is not None and self._workspace.process.poll() is None:
            return
        process = self._workspace.spawn(self._command())
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self._is_ready(process.pid):
            if process.poll() is not None or time.monotonic() > deadline:
                self._workspace.end_process(self.abort_signal)
                raise ThrowawayError(f"{self.program.name} did not start: {self._workspace.complaint()}")
            time.sleep(0.01)

    def stop(self) -> None:
        """Shut down cleanly, ending every session."""
        self._workspace.end_process(self.stop_signal)

    def log(self) -> str:
        """What the server has logged since it last started."""
        return self._workspace.log()

    def _start_on_a_free_port(self) -> None:
        # Another process can take the port between our choosing it and the server's binding it.
        for attempts_left in reversed(range(_PORT_ATTEMPTS)):
            self.port = free_port()
            try:
                return self.start()
            except ThrowawayError:
                if not attempts_left or "already in use" not in self.log():
                    raise
        return None

    @abstractmethod
    def _create_data(self) -> None: ...

    @abstractmethod
    def _command(self) -> Command: ...

    @abstractmethod
    def _is_ready(self, pid: int) -> bool: ...


def free_port() -> int:
    with socket.create_server((Server.host, 0)) as listener:
        return int(listener.getsockname()[1])


AnyServer = TypeVar("AnyServer", bound=Server)


@contextmanager
def running(kind: type[AnyServer], program: Path, settings: Mapping[str, object]) -> Iterator[AnyServer]:
    with _failing_in_one_line(kind):
        workspace = Workspace(kind.scheme, kind.abort_signal)
    with closing(workspace):
        server = kind(program, workspace, settings)
        with _failing_in_one_line(kind):
            server._create_data()
            server._start_on_a_free_port()
        yield server


@contextmanager
def _failing_in_one_line(kind: type[Server]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ThrowawayError(f"cannot set up a {kind.scheme} server: {error}") from error
