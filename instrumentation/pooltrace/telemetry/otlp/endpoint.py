"""What the sender needs to know of an endpoint, whichever protocol it speaks."""

from enum import Enum, auto
from typing import NamedTuple, Protocol


class Outcome(Enum):
    ACCEPTED = auto()
    TRY_LATER = auto()
    TOO_LARGE = auto()
    REJECTED = auto()


class Reply(NamedTuple):
    outcome: Outcome
    body: bytes = b""
    retry_after: float | None = None


class Transport(Protocol):
    def post(self, request: bytes, timeout: float) -> Reply:
        """One attempt. Several threads may call it at once."""

    def pause(self) -> None:
        """Nothing more will be sent for a while."""

    def close(self) -> None:
        """Release the connections. A later `post` opens another."""


class Endpoint(NamedTuple):
    transport: Transport
    timeout: float  # For one attempt.
    retry_for: float
    max_bytes: int  # The exporter's own limit on a request, or 0.
