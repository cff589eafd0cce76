"""Values and passwords, by the routes that only the frameworks have. The contract suite has the others."""

import logging

import pytest
from django.db import DatabaseError
from sqlalchemy import Column, MetaData, String, Table, exc, insert, make_url, select, text

from tests.frameworks.setups import django_alias, django_settings, url_of

CANARY = "canary3e9d"
people = Table("people", MetaData(), Column("email", String(40), primary_key=True), prefixes=["TEMPORARY"])


@pytest.fixture(autouse=True)
def nothing_leaves(agent, caplog):
    caplog.set_level(logging.DEBUG, "pooltrace")
    yield
    assert agent.spans()
    assert CANARY.encode() not in agent.exported_bytes()
    records = [*caplog.get_records("call"), *caplog.records]
    assert not any(CANARY in record.getMessage() for record in records if record.name == "pooltrace")


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2", "sqlite"])
def test_sqlalchemy_values(agent, make_engine, postgres, driver):
    engine = make_engine("sqlite://" if driver == "sqlite" else url_of(postgres, driver))
    with engine.connect() as connection:
        people.create(connection, checkfirst=False)
        connection.execute(insert(people).returning(people), [{"email": CANARY}, {"email": f"{CANARY}2"}])
        inlined = (
            select(people)
            .where(people.c.email == CANARY)
            .compile(engine, compile_kwargs={"literal_binds": True})
        )
        assert connection.exec_driver_sql(str(inlined)).scalar() == CANARY
        with pytest.raises(exc.IntegrityError, match=CANARY) as raised:
            connection.execute(insert(people), {"email": CANARY})
        connection.invalidate(raised.value)
    assert len(agent.spans("execute")) == 4


def test_sqlite_takes_double_quotes_for_a_literal(make_engine):
    with make_engine("sqlite://").connect() as connection:
        assert connection.scalar(text(f'SELECT "{CANARY}" /* {CANARY} */')) == CANARY


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_refused_login(make_engine, postgres, driver):
    url = url_of(postgres, driver).set(
        username="nobody", password=f"{CANARY}@/{CANARY}", query={"sslpassword": CANARY}
    )
    with pytest.raises(exc.OperationalError):
        make_engine(url).connect()


def test_an_unescaped_password_is_not_taken_for_the_host(agent, make_engine, postgres):
    url = make_url(f"postgresql+psycopg://app:pass@{CANARY}@{postgres.host}:{postgres.port}/app")
    # The driver is given the real address, so that nothing looks the mangled one up.
    real = {name: getattr(postgres, name) for name in ("host", "user", "password")}
    make_engine(url, connect_args=real).connect().close()


@pytest.mark.parametrize("backend", ["postgresql", "sqlite3"])
def test_django_values(postgres, tmp_path, backend):
    settings = django_settings(postgres, backend) | (
        {"NAME": tmp_path / "a.db"} if backend == "sqlite3" else {}
    )
    with django_alias("shop", settings) as database, database.cursor() as cursor:
        cursor.execute("CREATE TEMPORARY TABLE people (email text PRIMARY KEY)")
        cursor.execute("INSERT INTO people VALUES (%s)", [CANARY])
        with pytest.raises(DatabaseError):
            cursor.execute(f"INSERT INTO people VALUES ('{CANARY}')")
