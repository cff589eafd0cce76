"""asyncio and uvloop. The model asks for the running loop, and the pools for deadlines that have passed."""

import asyncio

from pooltrace.hooks import deadlines
from pooltrace.hooks.registry import checked
from pooltrace.model import loops


@checked("asyncio")
def install() -> None:
    deadlines.install()
    loops.running_loop = asyncio._get_running_loop
