"""Real web services under `opentelemetry-instrument`, asked over HTTP."""

import json
import signal
import socket
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.frameworks.setups import django_settings, label_of, url_of
from tests.support.agent import POOL
from tests.support.programs import environment

SERVICES = Path(__file__).with_name("services")
CANARY = "canary-title-88d1"
# The official instrumentors of the drivers and of SQLAlchemy would make the statement spans.
OFF = "asyncpg,psycopg,psycopg2,pymysql,mysqlclient,sqlalchemy"


@contextmanager
def serving(receiver, application, **variables):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        if application.endswith("wsgi"):
            command = ["gunicorn", application, "--bind", f"fd://{listener.fileno()}", "--threads", "2"]
            command += ["--no-control-socket"]
        else:
            command = ["uvicorn", application, "--fd", str(listener.fileno()), "--no-access-log"]
        process = subprocess.Popen(
            ["opentelemetry-instrument", *command],
            env=environment(
                receiver,
                OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
                OTEL_BSP_SCHEDULE_DELAY=50,
                OTEL_LOGS_EXPORTER="none",
                PYTHONPATH=SERVICES,
                **variables,
            ),
            cwd=SERVICES,
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
            text=True,
        )
        port = listener.getsockname()[1]

    def get(path):
        with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as client:
            client.request("GET", path)
            response = client.getresponse()
            assert response.status == 200
            return json.load(response)

    try:
        yield get
    finally:
        process.send_signal(signal.SIGTERM if application.endswith("wsgi") else signal.SIGINT)
        _, log = process.communicate(timeout=60)
        print(log)
    assert "internal fault" not in log
    assert "Traceback" not in log
    assert "Failed to detach" not in log


def shop(get):
    get("/reset")
    for expected in (1, 2):
        get(f"/add?title={CANARY}")
        assert get("/count") == {"books": expected}


def requests_to(receiver, route):
    """For each request, our spans beneath its server span, without those that only show when slow."""
    spans = sorted(receiver.spans(), key=lambda span: span.start)
    by_id = {span.span_id: span for span in spans}

    def root_of(span):
        return root_of(by_id[span.parent_span_id]) if span.parent_span_id else span

    ours = [span for span in spans if span.scope == "pooltrace"]
    assert not any(CANARY in str(span.attributes) for span in ours)
    ours = [span for span in ours if span.name not in ("executor.queue", "pool.health_check")]
    servers = [span for span in spans if span.kind == "SERVER" and span.name.endswith(route)]
    assert len(servers) == 2
    return [[span for span in ours if root_of(span) is server] for server in servers]


def names(spans):
    return [span.name for span in spans]


def borrower(spans):
    (lease,) = (span.attributes for span in spans if span.name == "pool.lease")
    return lease[POOL], Path(lease["code.file.path"]).name, lease["code.function.name"].rpartition(".")[2]


@pytest.mark.parametrize(
    ("interface", "pooled"),
    [("wsgi", True), ("asgi", True), ("wsgi", False)],
    ids=["wsgi", "asgi", "unpooled"],
)
def test_a_django_site(receiver, postgres, interface, pooled):
    database = django_settings(postgres, "postgresql") | {"OPTIONS": {"pool": pooled}}
    with serving(
        receiver,
        f"django_site:{interface}",
        DATABASE=json.dumps(database),
        DJANGO_SETTINGS_MODULE="django_settings",
        OTEL_PYTHON_DISABLED_INSTRUMENTATIONS=OFF,
    ) as get:
        shop(get)

    assert not any("pg_type" in span.name for span in receiver.spans())  # Django's own look-ups.
    before, after = (["pool.acquire", "pool.lease"], ["pool.release"]) if pooled else (["db.connect"], [])
    for route, phases in (
        ("add", ['INSERT "shelf_book"', "db.read", "COMMIT"]),
        ("count", ['SELECT "shelf_book"', "db.read"]),
    ):
        for spans in requests_to(receiver, route):
            assert names(spans) == before + phases + after
            if pooled:
                assert borrower(spans) == ("default", "django_site.py", route)
            else:
                assert {span.attributes[POOL] for span in spans} == {label_of(postgres)}


def test_a_fastapi_service(receiver, postgres):
    with serving(
        receiver,
        "fastapi_service:app",
        SYNC_URL=url_of(postgres, "psycopg").render_as_string(False),
        ASYNC_URL=url_of(postgres, "asyncpg").render_as_string(False),
        OTEL_PYTHON_DISABLED_INSTRUMENTATIONS=f"{OFF},django",
    ) as get:
        shop(get)

    for spans in requests_to(receiver, "/add"):
        assert names(spans) == [
            "pool.acquire",
            "pool.lease",
            "INSERT book",
            "db.read",
            "COMMIT",
            "pool.release",
        ]
        assert borrower(spans) == ("writes", "fastapi_service.py", "add")
    first, second = requests_to(receiver, "/count")
    borrow = ["pool.lease", "BEGIN", "SELECT book", "db.read", "ROLLBACK", "pool.release"]
    assert (names(first), names(second)) == (
        ["pool.acquire", "db.connect", *borrow],
        ["pool.acquire", *borrow],
    )
    assert borrower(second) == ("reads", "fastapi_service.py", "count")
    used = [
        each for each in receiver.points("db.client.connection.count") if "used" in each.attributes.values()
    ]
    assert {each.attributes[POOL]: each.value for each in used} == {"writes": 0, "reads": 0}
