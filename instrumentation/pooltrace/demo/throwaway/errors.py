"""The one way a throwaway server fails."""


class ThrowawayError(Exception):
    """A server could not be installed, set up or started. The message is one line."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.split()))
