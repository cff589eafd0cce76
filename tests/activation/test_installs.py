"""The package, installed outside the checkout in the ways that users install it."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.programs import run_program
from tests.support.staged_program import STAGED, assert_staged_telemetry

CHECKOUT = Path(__file__).parents[2]


def call(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the working tree's package."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(CHECKOUT / "instrumentation", folder / "instrumentation")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    return folder


def wheel(source):
    call(
        find_uv_bin(), "build", "--quiet", "--python", sys.executable, source
    )  # By way of the source archive.
    return list(source.glob("dist/*.whl"))


def git_url(source):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    for command in (("init", "-q"), ("add", "."), (*identity, "commit", "-qm", "Package")):
        call("git", *command, cwd=source)
    return [f"pooltrace @ git+{source.as_uri()}"]


def editable(source):
    return ["--editable", source]


@pytest.mark.timeout(600)
def test_the_wheel_holds_what_users_run_and_nothing_else(source):
    (built,) = wheel(source)
    with zipfile.ZipFile(built) as archive:
        held = {name: archive.read(name) for name in archive.namelist() if ".dist-info/" not in name}

    startup = {"pooltrace_startup.py", "zz_pooltrace.pth", "zz_pooltrace.start"}
    assert {name for name in held if not name.startswith("pooltrace/")} == startup
    package = (path for path in (source / "instrumentation/pooltrace").rglob("*") if path.is_file())
    expected = {
        str(path.relative_to(source / "instrumentation")) for path in package if path.suffix != ".pyc"
    }
    assert held.keys() - startup == expected >= {"pooltrace/py.typed", "pooltrace/demo/shop.py"}
    # The demo starts PostgreSQL. Only the tests start MySQL.
    assert {name.split("/")[1] for name, text in held.items() if b"initdb" in text} == {"demo"}
    for_tests = re.compile(rb"mysqld\b|^\s*(from|import) (tests|benchmarks|pytest)\b", re.MULTILINE)
    assert [name for name, text in held.items() if for_tests.search(text)] == []


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "requirement",
    [
        wheel,
        pytest.param(git_url, marks=pytest.mark.skipif(not shutil.which("git"), reason="no git")),
        editable,
    ],
)
def test_one_variable_switches_on_an_installed_package(requirement, source, postgres, receiver, tmp_path):
    python = tmp_path / "environment/bin/python"
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "environment")
    install = (
        find_uv_bin(),
        "pip",
        "install",
        "--quiet",
        "--python",
        python,
        "--constraint",
        CHECKOUT / "constraints.txt",
    )
    call(*install, *requirement(source))
    run_program("import importlib.util as u; assert not u.find_spec('psycopg')", tmp_path, python=python)
    call(*install, "psycopg[binary,pool]")

    finished = run_program(
        STAGED, tmp_path, receiver, python=python, DSN=postgres.dsn, POOLTRACE_ENABLED="true"
    )
    assert_staged_telemetry(receiver, finished)
