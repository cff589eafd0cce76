from importlib.util import find_spec
from shutil import which

import pytest

from pooltrace.demo.throwaway.postgres import throwaway_postgres
from tests.support.agent import running_agent
from tests.support.browser import find_browser
from tests.support.mysql import throwaway_mysql
from tests.support.pgbouncer import find_pgbouncer
from tests.support.receiver import Receiver

# By marker: what Python and make alone cannot provide, how to find it, and what to say without it.
OPTIONAL = {
    "mysqlclient": (
        lambda: find_spec("MySQLdb"),
        "mysqlclient is not installed: it needs a C compiler, pkg-config and the client headers "
        "(Debian: libmariadb-dev), then `make mysqlclient`",
    ),
    "browser": (find_browser, "no browser was found: put chromium on PATH, or name one in CHROME_BIN"),
    "pgbouncer": (find_pgbouncer, "pgbouncer is not installed"),
    "redis": (lambda: which("redis-server"), "redis-server is not installed"),
}
left_out = pytest.StashKey[list[str]]()


def pytest_addoption(parser):
    for marker in OPTIONAL:
        parser.addoption(f"--require-{marker}", action="store_true", help=f"fail without {marker}")


def pytest_configure(config):
    config.stash[left_out] = []
    for marker, (find, without) in OPTIONAL.items():
        config.addinivalue_line("markers", f"{marker}: deselected without {marker}, unless it is required")
        if config.getoption(f"--require-{marker}") and not find():
            raise pytest.UsageError(without)


@pytest.hookimpl(tryfirst=True)  # Before xdist reads the groups.
def pytest_collection_modifyitems(config, items):
    for item in items:
        # Tests that share a fixture of their module go to one process, so that it is made once.
        if any(each[-1].scope == "module" for each in item._fixtureinfo.name2fixturedefs.values()):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    for marker, (find, without) in OPTIONAL.items():
        if not find() and (needing := [item for item in items if item.get_closest_marker(marker)]):
            items[:] = [item for item in items if item not in needing]
            config.stash[left_out].append(f"{len(needing)} deselected because {without}")
            config.hook.pytest_deselected(items=needing)


def pytest_sessionfinish(session):
    getattr(session.config, "workeroutput", {})["left_out"] = session.config.stash[left_out]


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist only the workers collect, and each finds the same."""
    node.config.stash[left_out] = getattr(node, "workeroutput", {}).get("left_out", [])


def pytest_terminal_summary(terminalreporter, config):
    for line in config.stash[left_out]:
        terminalreporter.write_line(line, yellow=True)


@pytest.fixture(scope="session")
def postgres():
    with throwaway_postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    with throwaway_mysql() as server:
        yield server


@pytest.fixture
def receiver():
    with Receiver() as started:
        yield started


@pytest.fixture
def agent(receiver):
    with running_agent(receiver) as running:
        yield running
