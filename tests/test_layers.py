"""Data goes one way, integrations → model → telemetry, and imports follow it."""

import ast
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "instrumentation/pooltrace"
BASICS = {"__version__", "faults", "settings", "worker", "realtime", "durations"}
MAY_IMPORT = {
    "sql": set(),
    "demo": set(),
    "telemetry": BASICS,
    "model": BASICS | {"sql", "telemetry"},
    "patching": {"faults"},
    "integrations": BASICS | {"patching", "sql", "model", "telemetry"},
    "diagnosis": BASICS | {"sql", "model", "telemetry"},
}


def imports(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((path.name, prefix + alias.name) for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(layer):
    ours = [(file, name) for file, name in imports(layer) if name.startswith("pooltrace.")]
    assert ours
    assert [each for each in ours if each[1].split(".")[1] not in MAY_IMPORT[layer] | {layer}] == []


def test_the_model_knows_no_driver_and_no_sdk():
    allowed = {*sys.stdlib_module_names, "pooltrace", "opentelemetry"}
    outside = [each for each in imports("model") if each[1].split(".")[0] not in allowed or ".sdk" in each[1]]
    assert outside == []


def test_patching_knows_no_library():
    allowed = {*sys.stdlib_module_names, "pooltrace", "wrapt"}
    assert [each for each in imports("patching") if each[1].split(".")[0] not in allowed] == []
