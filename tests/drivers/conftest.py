import pytest

from tests.contract.databases import CANARY, PASSWORD, database_on


def _watched(agent, server):
    with database_on(server) as database:
        yield database
    exported = agent.exported_bytes()
    assert CANARY.encode() not in exported
    assert PASSWORD.encode() not in exported


@pytest.fixture
def shop(agent, postgres):
    """The application's PostgreSQL account. The test fails if the canary or the password is exported."""
    yield from _watched(agent, postgres)


@pytest.fixture
def mysql_shop(agent, mysql):
    yield from _watched(agent, mysql)
