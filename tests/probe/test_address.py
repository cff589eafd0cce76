import sys
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pooltrace.diagnosis.probe.address import ProbeError, parse_address
from pooltrace.diagnosis.probe.blame import root_blockers
from pooltrace.model.targets import Target

quick = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("dsn", "expected"),
    [
        ("postgresql://u:p@db:6000/shop", ("postgresql", "db", 6000, "p")),
        (" POSTGRES://u:p@ss@db ", ("postgresql", "db", 5432, "p@ss")),
        ("postgresql+asyncpg://u@[::1]:6000/shop?password=a+b", ("postgresql", "::1", 6000, "a+b")),
        ("postgresql://[::1]", ("postgresql", "::1", 5432, None)),
        ("postgresql:///shop?host=/run/postgresql", ("postgresql", "/run/postgresql", 5432, None)),
        (r"host = db port=6000 password='a \'b://'", ("postgresql", "db", 6000, "a 'b://")),
        ("mysql+pymysql://u:p%2F@db/shop", ("mysql", "db", 3306, "p/")),
        ("mariadb://u@localhost?unix_socket=/run/m.sock", ("mysql", "/run/m.sock", 3306, None)),
    ],
)
def test_spellings(dsn, expected):
    address = parse_address(dsn)
    assert (address.system, address.host, address.port, address.options.get("password")) == expected


@pytest.mark.parametrize(
    ("dsn", "cause"),
    [
        ("", "expected"),
        ("hunter2", "expected"),
        ("oracle://u:hunter2@db", "expected"),
        ("postgresql://u:12/hunter2@db", "%2F"),
        ("postgresql://u:hunter2", "port"),
        ("postgresql://u:hunter2@a:1,b:2/shop", "several"),
        ("host=db password='hunter2", "expected"),
        ("host=db password=my hunter2=x", "expected"),
        ("host=" + "x" * 10**6, "longer"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_name_the_cause_and_not_the_password(dsn, cause):
    with pytest.raises(ProbeError, match=cause) as raised:
        parse_address(dsn)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("missing", ["psycopg.conninfo", "psycopg2.extensions"])
def test_either_libpq_driver_reads_the_keyword_form(monkeypatch, missing):
    monkeypatch.setitem(sys.modules, missing, None)
    address = parse_address(r"host=db port = 6000 password='' user=a\ b")
    assert (address.host, address.port, address.options) == ("db", 6000, {"password": "", "user": "a b"})


def test_without_libpq_the_keyword_form_is_refused_and_a_url_works(monkeypatch):
    for module in ("psycopg.conninfo", "psycopg2.extensions"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ProbeError, match="write it as postgresql://"):
        parse_address("host=db")
    assert parse_address("postgresql://db").host == "db"


@quick
@given(st.text(min_size=1))
def test_an_escaped_password_arrives(password):
    assert parse_address(f"mysql://u:{quote(password, safe='')}@db").options["password"] == password


@quick
@given(st.text("/?#@:[]%=&, \n1a", max_size=8))
def test_an_unescaped_password_never_becomes_the_host(password):
    try:
        address = parse_address(f"postgresql://u:{password}@db:6000/shop")
    except ProbeError:
        return
    assert (address.host, address.port) == ("db", 6000)


@pytest.mark.parametrize(
    ("dsn", "target", "same"),
    [
        ("postgresql://DB", Target("postgresql", "db", 5432), True),
        ("postgresql://localhost", Target("postgresql", "/run/postgresql", 5432), True),
        ("postgresql://db", Target("postgresql", "db", 6432), False),
        ("postgresql://db", Target("postgresql", "replica", 5432), False),
        ("postgresql://db:1", Target("mysql", "db", 1), False),
        ("mysql://127.0.0.1", Target("mariadb", "localhost", 3306), True),
        ("mysql://localhost", Target("mysql", "/run/other.sock"), False),
    ],
)
def test_same_server(dsn, target, same):
    assert parse_address(dsn).is_server_of(target) is same


def test_the_head_of_the_line_is_blamed():
    assert root_blockers({1: [2], 2: [3], 4: [5]}, 1) == (3,)
    assert root_blockers({1: [2], 2: [1]}, 1) == (2,)
    assert root_blockers({1: []}, 1) == ()
