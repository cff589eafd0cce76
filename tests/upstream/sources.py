"""Fetches the tests of an installed library from its source distribution."""

import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import platformdirs

CACHE = platformdirs.user_cache_path("pooltrace") / "upstream"


class DownloadError(Exception):
    pass


def archive_of(distribution):
    wanted = f"{distribution}=={version(distribution)}"
    archive = CACHE / f"{wanted.replace('==', '-')}.tar.gz"
    if not archive.exists():
        print(f"Downloading the source of {wanted} into {CACHE} (once)", flush=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            options = ["--quiet", "--no-deps", f"--no-binary={distribution}", f"--dest={folder}"]
            pip = subprocess.run(
                [sys.executable, "-m", "pip", "download", *options, wanted], capture_output=True, text=True
            )
            if pip.returncode:
                raise DownloadError(f"pip could not download the source of {wanted}:\n{pip.stderr.strip()}")
            next(Path(folder).glob("*.tar.gz")).rename(archive)
    return archive


def unpack(distribution, paths, folder):
    """Only these paths: the library's own source stays behind, so that its tests import the installed one."""

    def chosen(member, destination):
        name = member.name.partition("/")[2]
        if any(Path(name).is_relative_to(path) for path in paths):
            return tarfile.data_filter(member.replace(name=name, deep=False), destination)
        return None

    with tarfile.open(archive_of(distribution)) as archive:
        archive.extractall(folder, filter=chosen)
