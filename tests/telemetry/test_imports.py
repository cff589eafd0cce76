"""Telemetry's modules import each other without a cycle, and the direct code loads only where it is used."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

from tests.support.programs import run_program

SOURCE = Path(__file__).parents[2] / "instrumentation"


def imported_by(path):
    """Wherever the import stands: in a function or under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_there_is_no_import_cycle():
    paths = [*(SOURCE / "pooltrace/telemetry").rglob("*.py"), SOURCE / "pooltrace/worker.py"]
    graph = {
        ".".join(path.relative_to(SOURCE).with_suffix("").parts): set(imported_by(path)) for path in paths
    }
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("pooltrace.telemetry.backends") < order.index("pooltrace.telemetry.pipeline")


def test_the_public_api_does_not_load_the_direct_backends(postgres, receiver, tmp_path):
    program = f"import psycopg, sys; psycopg.connect({postgres.dsn!r}).close(); print(*sys.modules)"
    for export, expected in (("auto", True), ("api", False)):
        loaded = run_program(
            program, tmp_path, receiver, POOLTRACE_ENABLED="true", POOLTRACE_EXPORT=export
        ).stdout
        for module in ("spans", "encoding", "histograms"):
            assert (f"pooltrace.telemetry.direct.{module}" in loaded.split()) == expected
