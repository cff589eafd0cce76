"""Builds the Collector, Jaeger and Prometheus from the Go modules in tools/, once per user."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs
import pytest

from pooltrace.demo.throwaway.conda import conda_programs

TOOLS = Path(__file__).parent / "tools"

# For tests that may be the first to need a program.
BUILD_TIMEOUT = pytest.mark.timeout(3600)

# Inlining, debug information and Prometheus's cloud service discovery only lengthen the build.
BUILD_FLAGS = ["-gcflags=all=-l -dwarf=false", "-ldflags=-s -w", "-tags=remove_all_sd", "-buildvcs=false"]


def go_programs(module):
    """The folder that holds the programs named by the `tool` lines of tools/<module>/go.mod."""
    source = TOOLS / module
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(source.iterdir()))).hexdigest()
    built = platformdirs.user_cache_path("pooltrace") / "stack" / f"{module}-{digest[:12]}"
    if not built.exists():
        built.parent.mkdir(parents=True, exist_ok=True)
        # Renamed into place, so that an interrupted build is never taken for a finished one.
        with tempfile.TemporaryDirectory(dir=built.parent) as scratch:
            output = Path(scratch, "bin")
            subprocess.run(
                [find_go(), "build", *BUILD_FLAGS, "-o", f"{output}/", "tool"],
                cwd=source,
                env={**os.environ, "CGO_ENABLED": "0"},
                check=True,
            )
            output.rename(built)
    return built


def find_go():
    return shutil.which("go") or conda_programs("go-nocgo>=1.26") / "go"
