"""Reads POOLTRACE_SERVER_DSN. No message from here quotes any part of it."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from pooltrace.model.targets import Target

POSTGRESQL, MYSQL = "postgresql", "mysql"
_SYSTEMS = {"postgresql": POSTGRESQL, "postgres": POSTGRESQL, "mysql": MYSQL, "mariadb": MYSQL}
_DEFAULT_PORTS = {POSTGRESQL: "5432", MYSQL: "3306"}
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MAX_LENGTH = 4096
_KEYWORD = re.compile(r"\s*(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s'\\]|\\.)+))\s*")
_EXPECTED = "expected postgresql://user:password@host:port/database, mysql://..., or host=... user=..."


class ProbeError(Exception):
    """Its message is ours, and safe to show."""


@dataclass(frozen=True)
class Address:
    system: str
    host: str  # Empty for the driver's default; a path for a Unix socket.
    port: int
    options: dict[str, str] = field(repr=False)  # user, password, dbname and the driver's own.

    @property
    def target(self) -> Target:
        return Target(self.system, self.host or "localhost", self.port)

    def is_server_of(self, target: Target) -> bool:
        """Backend ids mean nothing on another server, so two names for one host count as two servers."""
        if _SYSTEMS.get(target.system) != self.system:
            return False
        if self.system == MYSQL and "/" in self.host + (target.host or ""):
            return self.host == target.host  # A MySQL socket says nothing of the port.
        port = target.port or int(_DEFAULT_PORTS[self.system])
        return port == self.port and _machine(target.host or "") == _machine(self.host)


def _machine(host: str) -> str:
    return "" if host.lower() in _LOOPBACK or host.startswith("/") else host.lower().rstrip(".")


def parse_address(dsn: str) -> Address:
    dsn = dsn.strip()
    if len(dsn) > _MAX_LENGTH:
        raise ProbeError(f"it is longer than {_MAX_LENGTH} characters")
    system, options = _parse_url(dsn) if re.match(r"[\w+]+://", dsn) else (POSTGRESQL, _parse_keywords(dsn))
    inherited = os.environ if system == POSTGRESQL else {}
    named = options.pop("host", "")
    host = options.pop("unix_socket", "") or named or options.get("hostaddr") or inherited.get("PGHOST", "")
    port = options.pop("port", "") or inherited.get("PGPORT") or _DEFAULT_PORTS[system]
    if "," in host + port:
        raise ProbeError("it names several servers, and the probe watches one")
    if not (port.isascii() and port.isdecimal() and 0 < int(port) < 65536):
        raise ProbeError("its port is not a number from 1 to 65535")
    return Address(system, host, int(port), options)


def _parse_url(dsn: str) -> tuple[str, dict[str, str]]:
    scheme, _, rest = dsn.partition("://")
    if (system := _SYSTEMS.get(scheme.lower().partition("+")[0])) is None:
        raise ProbeError(_EXPECTED)
    # Otherwise a piece of the password could be taken for the host, and be exported.
    if re.search(r"[/?#].*@", rest, re.DOTALL):
        raise ProbeError("write / ? # @ in a password or an option as %2F %3F %23 %40")
    credentials, _, place = rest.rpartition("@")
    user, _, password = credentials.partition(":")
    try:
        url = urlsplit(f"//{place}")
    except ValueError:
        raise ProbeError(_EXPECTED) from None
    host, _, port = url.netloc.rpartition(":") if re.search(r":[^\]]*$", url.netloc) else (url.netloc, "", "")
    parts = {
        "user": user,
        "password": password,
        "host": host.strip("[]"),
        "port": port,
        "dbname": url.path[1:],
    }
    given = {name: unquote(value) for name, value in parts.items() if value}
    return system, given | dict(parse_qsl(url.query.replace("+", "%2B")))


def _parse_keywords(dsn: str) -> dict[str, str]:
    options: dict[str, str] = {}
    position = 0
    while position < len(dsn) or not options:
        if (match := _KEYWORD.match(dsn, position)) is None:
            raise ProbeError(_EXPECTED)
        options[match[1].lower()] = re.sub(r"\\(.)", r"\1", match[2] or match[3] or "")
        position = match.end()
    return options
