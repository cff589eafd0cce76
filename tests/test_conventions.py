"""Every name of ours outside `pooltrace.` is one of OpenTelemetry's semantic conventions, and is current."""

import ast
import inspect
import pkgutil
from importlib import import_module
from itertools import pairwise
from unittest.mock import Mock

import psycopg_pool
import pytest
from opentelemetry.semconv._incubating.metrics import db_metrics
from opentelemetry.semconv.schemas import Schemas

from pooltrace.telemetry import catalogue, names


def current(kind):
    """The stable and the incubating names. The package marks the deprecated ones only in their docstrings."""
    found = set()
    for package in map(
        import_module, (f"opentelemetry.semconv.{kind}", f"opentelemetry.semconv._incubating.{kind}")
    ):
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            for statement, following in pairwise(
                ast.parse(inspect.getsource(import_module(module.name))).body
            ):
                if isinstance(statement, ast.AnnAssign) and "Deprecated" not in ast.unparse(following)[:16]:
                    found.add(ast.literal_eval(statement.value))
    return found


@pytest.fixture(scope="module")
def attributes():
    found = current("attributes")
    assert "db.query.text" in found
    assert "db.statement" not in found
    return found


def standard(every):
    return {name for name in every if "." in name and not name.startswith(("pooltrace.", "https:"))}


def test_declared_attributes(attributes):
    declared = standard(value for name, value in vars(names).items() if name.isupper() and type(value) is str)
    assert names.QUERY_TEXT in declared
    assert declared - attributes == set()
    assert names.SCHEMA_URL in {schema.value for schema in Schemas}


def test_metrics_have_the_conventions_kinds_and_units():
    ours = [metric for metric in catalogue.METRICS if standard([metric.name])]
    assert {metric.name for metric in ours} - current("metrics") == set()
    assert len(ours) >= 11
    for metric in ours:
        getattr(db_metrics, f"create_{metric.name.replace('.', '_')}")(meter := Mock())
        ((method, _, given),) = meter.method_calls
        assert (method, given["unit"]) == (f"create_{metric.kind}", metric.unit), metric.name


def test_exported_attributes(attributes, agent, postgres):
    with psycopg_pool.ConnectionPool(postgres.dsn, min_size=1) as pool, pool.connection() as connection:
        connection.execute("select 1").fetchall()
        connection.cursor().executemany("select %s", [(1,), (2,)])
        with pytest.raises(psycopg_pool.PoolTimeout):
            pool.getconn(timeout=0.01)
        with pytest.raises(Exception, match="division"):
            connection.execute("select 1 / 0")
    spans = agent.spans()
    points = [point for metric in catalogue.METRICS for point in agent.points(metric.name)]
    events = [event for span in spans for event in span.events]
    exported = standard(key for each in (*spans, *events, *points) for key in each.attributes)
    assert exported >= {"db.client.connection.state", "db.response.status_code", "code.file.path"}
    assert exported - attributes == set()
