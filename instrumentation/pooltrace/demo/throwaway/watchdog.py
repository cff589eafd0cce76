"""The process that cleans up after a throwaway server, however its owner ends.

Run as `watchdog.py FOLDER SIGNAL OWNER_PID`. Each line of input is the id of the process group now running
in the folder (0 for none), or `end`. It imports nothing of ours, so that it starts without site-packages.
"""

import contextlib
import os
import select
import shutil
import signal
import sys
import time

GRACE_SECONDS = 3.0


def last_group_of(owner: int) -> int:
    group = 0
    with open(0, "rb", buffering=0) as pipe:
        # The owner's forked children keep the pipe open, so its closing is not the only sign of the end.
        while (readable := select.select([pipe], [], [], 0.5)[0]) or os.getppid() == owner:
            if readable:
                line = pipe.readline().strip()
                if not line.isdigit():
                    break
                group = int(line)
    return group


def end_group(group: int, abort_signal: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, abort_signal)
        deadline = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.01)
            os.killpg(group, 0)
        os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    if running := last_group_of(int(sys.argv[3])):
        end_group(running, int(sys.argv[2]))
    shutil.rmtree(sys.argv[1], ignore_errors=True)
