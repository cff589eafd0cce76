"""asyncio and uvloop. Nothing is patched: the model only has to be able to ask for the running loop."""

import asyncio

from pooltrace.model import loops


def install() -> None:
    loops.running_loop = asyncio._get_running_loop
