"""Programs from conda-forge, installed once into a cache."""

import hashlib
import os
import platform
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from pooltrace.demo.throwaway.errors import ThrowawayError


def conda_programs(*specs: str) -> Path:
    """Return the bin folder of an environment with these conda-forge packages, installing it if need be."""
    wanted = " and ".join(specs)
    if not all(map(find_spec, ("rattler", "platformdirs"))):
        raise ThrowawayError(f"fetching {wanted} from conda-forge needs pooltrace's `demo` extra installed")
    prefix = _cache() / "envs" / _folder_name(specs)
    if not prefix.with_suffix(".complete").exists() or not prefix.is_dir():
        print(f"Installing {wanted} from conda-forge into {prefix} (once)", file=sys.stderr, flush=True)
        # A process of its own keeps the installer's threads, event loop and umask away from the caller.
        installer = subprocess.run(
            [sys.executable, "-m", "pooltrace.demo.throwaway.conda_installer", prefix, *specs],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            umask=0o022,
        )
        if installer.returncode:
            reason = installer.stdout.strip() or f"the installer ended with status {installer.returncode}"
            raise ThrowawayError(f"cannot install {wanted} from conda-forge: {reason[:400]}")
    return prefix / "bin"


def _cache() -> Path:
    import platformdirs

    if chosen := os.environ.get("THROWAWAY_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    # Root's servers run as another user, who cannot enter root's home folder.
    if os.geteuid() == 0:
        return platformdirs.site_cache_path("pooltrace")
    return platformdirs.user_cache_path("pooltrace")


def _folder_name(specs: tuple[str, ...]) -> str:
    wanted = " ".join(sorted(specs))
    digest = hashlib.sha256(f"{platform.machine()} {wanted}".encode()).hexdigest()
    return f"{re.sub(r'[^a-zA-Z0-9]+', '-', wanted)[:32]}-{digest[:8]}"
