"""Runs a command so that it gets each signal once, whoever it was sent to.

The command shares our process group, so it keeps the terminal and job control. A signal to the group,
such as Ctrl-C, has reached it already; one sent to us alone has not. A witness process in the same
group tells the two apart, because only the first kind reaches it too.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

_PASSED_ON = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGWINCH,
    signal.SIGALRM,
}
# The witness inherits our blocked signals. Sent a signal's number, it says if that is pending, and clears it.
_WITNESS = """
import os, signal
while asked := os.read(0, 1):
    seen = asked[0] in signal.sigpending()
    if seen:
        signal.sigwait([asked[0]])
    os.write(1, bytes([seen]))
"""


def run_to_its_end(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns the exit status as a shell gives it. Raises OSError if the command cannot be started."""
    awaited = _PASSED_ON | {signal.SIGCHLD}
    # Some systems discard a blocked signal that has no handler and is ignored by default.
    handler = signal.signal(signal.SIGCHLD, lambda *_: None)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        child = subprocess.Popen(
            command,
            env=environment,
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
        )
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [sys.executable, "-ISc", _WITNESS], stdin=pipe, stdout=pipe, bufsize=0
        ) as witness:
            while child.poll() is None:
                number = signal.sigwait(awaited)
                with suppress(ProcessLookupError, PermissionError):
                    if number in _PASSED_ON and not (
                        _saw(witness, number) and os.getpgid(child.pid) == os.getpgrp()
                    ):
                        child.send_signal(number)
        return child.returncode if child.returncode >= 0 else 128 - child.returncode
    finally:
        for late in signal.sigpending() & awaited:  # Once unblocked, these would kill us before the report.
            signal.sigwait([late])
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGCHLD, handler)


def _saw(witness: "subprocess.Popen[bytes]", number: int) -> bool:
    assert witness.stdin
    assert witness.stdout
    try:
        witness.stdin.write(bytes([number]))
    except BrokenPipeError:
        return False
    return witness.stdout.read(1) == b"\x01"
