import pytest
from sqlalchemy import create_engine

from tests.frameworks.setups import url_of


@pytest.fixture
def make_engine(postgres):
    """On psycopg, unless it is given a URL."""
    made = []

    def make(url=None, **options):
        made.append(create_engine(url or url_of(postgres, "psycopg"), **options))
        return made[-1]

    yield make
    for engine in made:
        engine.dispose()
