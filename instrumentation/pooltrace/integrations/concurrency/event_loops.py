"""asyncio and uvloop. The model asks for the running loop, and the pools for deadlines that have passed."""

import asyncio

from pooltrace.integrations.concurrency import deadlines
from pooltrace.model import loops


def install() -> None:
    deadlines.install()
    loops.running_loop = asyncio._get_running_loop
