from importlib.util import find_spec

import pytest

from pooltrace.throwaway.mysql import throwaway_mysql
from pooltrace.throwaway.postgres import throwaway_postgres
from tests.support.agent import running_agent
from tests.support.receiver import Receiver

WITHOUT_MYSQLCLIENT = (
    "mysqlclient is not installed: it needs a C compiler, pkg-config and the client headers "
    "(Debian: libmariadb-dev), then `make mysqlclient`"
)
left_out = pytest.StashKey[int]()


def pytest_addoption(parser):
    parser.addoption(
        "--require-mysqlclient", action="store_true", help="fail if mysqlclient is not installed"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "mysqlclient: needs mysqlclient, which has no wheel to install")
    if config.getoption("--require-mysqlclient") and not find_spec("MySQLdb"):
        raise pytest.UsageError(WITHOUT_MYSQLCLIENT)


def pytest_collection_modifyitems(config, items):
    if not find_spec("MySQLdb"):
        needing = [item for item in items if item.get_closest_marker("mysqlclient")]
        items[:] = [item for item in items if item not in needing]
        config.stash[left_out] = len(needing)
        config.hook.pytest_deselected(items=needing)


def pytest_terminal_summary(terminalreporter, config):
    if count := config.stash.get(left_out, 0):
        terminalreporter.write_line(f"{count} deselected because {WITHOUT_MYSQLCLIENT}", yellow=True)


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
