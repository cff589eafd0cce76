import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from pooltrace.demo.throwaway.conda import conda_programs
from pooltrace.demo.throwaway.errors import ThrowawayError


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("THROWAWAY_CACHE_DIR", str(tmp_path / "cache"))


def version_of_zstd():
    return subprocess.check_output([conda_programs("zstd") / "zstd", "--version"], text=True)


def test_racing_installs_both_work_and_an_unfinished_one_is_redone(capsys):
    with ThreadPoolExecutor() as threads:
        for racer in [threads.submit(version_of_zstd) for _ in range(2)]:
            assert "Zstandard" in racer.result()
    capsys.readouterr()
    programs = conda_programs("zstd")
    assert capsys.readouterr().err == ""
    assert programs.stat().st_mode & stat.S_IXOTH

    programs.parent.with_suffix(".complete").unlink()
    (programs / "zstd").unlink()
    assert "Zstandard" in version_of_zstd()


def test_a_version_that_does_not_exist_fails_in_one_line():
    with pytest.raises(ThrowawayError, match=r"^cannot install zstd>=999 from conda-forge: .*zstd.*\Z"):
        conda_programs("zstd>=999")


def test_an_unusable_cache_fails_in_one_line(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(ThrowawayError, match=r"^cannot install .*Not a directory.*cache.*\Z"):
        conda_programs("zstd")
