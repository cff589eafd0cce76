import pytest

from pooltrace.throwaway.mysql import throwaway_mysql
from pooltrace.throwaway.postgres import throwaway_postgres
from tests.support.receiver import Receiver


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
