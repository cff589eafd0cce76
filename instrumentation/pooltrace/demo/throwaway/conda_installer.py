"""The process that installs one environment: `conda_installer PREFIX SPEC...`. It prints why it failed."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

import rattler


def install(prefix: Path, specs: list[str]) -> None:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    complete = prefix.with_suffix(".complete")
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists() and prefix.is_dir():
            return
        # An environment cannot be moved into place, since its files name its path: it is marked instead.
        complete.unlink(missing_ok=True)
        shutil.rmtree(prefix, ignore_errors=True)
        asyncio.run(_solve_and_link(prefix, specs, cache=prefix.parent.parent))
        complete.touch()


async def _solve_and_link(prefix: Path, specs: list[str], cache: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)


if __name__ == "__main__":
    # Rattler's threads can crash an interpreter that is finalising, so leave without finalising.
    try:
        install(Path(sys.argv[1]), sys.argv[2:])
    except Exception as error:
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
