"""Which database a connection goes to."""

from collections import deque
from typing import NamedTuple

from pooltrace.telemetry import names
from pooltrace.telemetry.records import Value

_MAX_NAME = 200

_password_pieces: deque[int] = deque(maxlen=256)  # Their hashes. Unlike a runtime, they outlast a fork.


def exportable(text: str) -> str:
    """Cut to length, and without the lone surrogates that undecodable file names bring."""
    return str(text)[:_MAX_NAME].encode("utf-8", "replace").decode()


class Target(NamedTuple):
    system: str
    host: str | None = None
    port: int | None = None
    database: str | None = None

    @property
    def label(self) -> str:
        address = self.host or self.system
        if self.port is not None:
            address = f"[{address}]:{self.port}" if ":" in address else f"{address}:{self.port}"
        return exportable(f"{address}/{self.database}" if self.database else address)

    @property
    def server_attributes(self) -> dict[str, Value]:
        known = {names.SERVER_ADDRESS: self.host and exportable(self.host), names.SERVER_PORT: self.port}
        return {name: value for name, value in known.items() if value}

    @property
    def attributes(self) -> dict[str, Value]:
        namespace = {names.NAMESPACE: exportable(self.database)} if self.database else {}
        return {names.SYSTEM: self.system, **namespace, **self.server_attributes}


def withhold(host: object, database: object) -> None:
    """A URL's parser has taken pieces of a password for these, and will pass them on to the driver."""
    pieces = str(host or ""), str(database or "")
    if any(pieces) and hash(pieces) not in _password_pieces:
        _password_pieces.append(hash(pieces))


def intended_target(system: str, host: object, port: object, database: object) -> Target:
    """The target named by connection settings. Of several hosts, the first stands for all.

    A URL with an unescaped password is parsed into pieces of it, so anything odd is left out.
    """
    host, port, database = (str(part or "") for part in (host, port, database))
    first_port = port.split(",")[0].strip()
    # Where the URL gave no database, a driver may have put in its default.
    is_password = hash((host, database)) in _password_pieces or hash((host, "")) in _password_pieces
    if is_password or "@" in host[1:] + database or not (first_port.isdecimal() or not first_port):
        return Target(system)
    if "=" in database or "://" in database:
        database = ""
    return Target(
        system, host.split(",")[0] or None, int(first_port) if first_port else None, database or None
    )
