"""How a command says that it cannot go on."""

import sys

from pooltrace.cli.views.escapes import printable

BAD_INPUT, NOT_EXECUTABLE, NOT_FOUND = 2, 126, 127


class CommandError(Exception):
    """Ends the command with one line and a status."""

    def __init__(self, message: str, status: int = BAD_INPUT) -> None:
        super().__init__(message)
        self.status = status

    def tell(self, command: str) -> int:
        print(f"pooltrace {command}: {printable(str(self))}", file=sys.stderr)
        return self.status
