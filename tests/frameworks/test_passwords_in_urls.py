"""A password that was not escaped makes a URL's parser take part of it for the host."""

import contextlib

import pytest
import sqlalchemy

from tests.support.agent import POOL
from tests.support.programs import run_program

# The piece is a loopback address, so that a driver that tries it stays on this machine.
PIECE = "127.31.41.59"


@pytest.mark.parametrize("rest", ["?9", "?a=b", "/x?9", ":1?9", ":1/x?a=b", "/9", "#9?"])
@pytest.mark.parametrize("driver", ["postgresql+psycopg", "postgresql+psycopg2", "mysql+pymysql"])
def test_sqlalchemy(agent, driver, rest):
    sqlalchemy.create_engine(f"{driver}://app:Tr0ub@{PIECE}{rest}@127.0.0.1:1/shop")
    assert agent.points("db.client.connection.max")
    assert PIECE.encode() not in agent.exported_bytes()


@pytest.mark.parametrize("driver", ["postgresql+psycopg", "postgresql+psycopg2", "mysql+pymysql"])
def test_the_driver_beneath_does_not_export_it_either(agent, driver):
    engine = sqlalchemy.create_engine(f"{driver}://app:Tr0ub@127.0.0.1:1/piece?9@127.0.0.1:1/shop")
    with contextlib.suppress(sqlalchemy.exc.OperationalError):
        engine.connect()
    assert agent.spans("connect")
    assert b"piece" not in agent.exported_bytes()


def test_an_option_with_an_at_sign_is_no_password(agent):
    sqlalchemy.create_engine("postgresql+psycopg://app:secret@db.example:5433/shop?application_name=me@work")
    assert [point.attributes[POOL] for point in agent.points("db.client.connection.max")] == [
        "db.example:5433/shop"
    ]


def test_django_settings_from_such_a_url(receiver, tmp_path):
    program = f"""
    import contextlib, django.conf, django.db
    from urllib.parse import urlsplit
    url = urlsplit("postgres://app:Tr0ub@{PIECE}#9@127.0.0.1:1/shop")
    parsed = {{"HOST": url.hostname, "USER": url.username, "PASSWORD": url.password, "NAME": url.path[1:]}}
    parsed["ENGINE"] = "django.db.backends.postgresql"
    django.conf.settings.configure(DATABASES={{"default": parsed}})
    with contextlib.suppress(django.core.exceptions.ImproperlyConfigured):
        django.db.connection.ensure_connection()
    """
    run_program(program, tmp_path, receiver, POOLTRACE_ENABLED="true")
    assert receiver.spans()
    assert not any(PIECE.encode() in request.body for request in receiver.requests)


def test_a_url_with_only_a_host_is_still_trusted_after_dispose(agent, postgres):
    url = f"postgresql+psycopg://{postgres.user}:{postgres.password}@{postgres.host}"
    engine = sqlalchemy.create_engine(url, connect_args={"port": postgres.port, "dbname": postgres.database})
    engine.dispose()
    with engine.connect() as connection:
        connection.execute(sqlalchemy.text("SELECT 1"))
    engine.dispose()
    assert agent.span("execute").attributes["server.address"] == postgres.host
    assert agent.points("db.client.connection.max")[-1].attributes["server.address"] == postgres.host
