"""What the integrations declare is what they use."""

import ast
import re
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from pooltrace.hooks import registry

FOLDER = Path(registry.__file__).parent
INTEGRATIONS = registry.integrations().values()
# Documented in spite of the underscore, the model's own, and the official instrumentors' own.
NOT_A_LIBRARYS = {"_getframe", "_replace", "_thread", "_owner", "_instance"}


def private_names_in(source):
    """Attributes of anything but `self`, imported names, and strings that name an attribute."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) != "self":
            names.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.update(node.value.split("."))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                names.update(f"{getattr(node, 'module', '')}.{alias.name}".split("."))
    return {name for name in names if re.fullmatch(r"_(?!pooltrace)[A-Za-z]\w*", name)} - NOT_A_LIBRARYS


def declared_by(integrations):
    return {
        name
        for each in integrations
        for names in (*each.private_names.values(), each.optional_names, each.module.split("."))
        for name in names
    }


def test_the_search_finds_each_way_of_using_a_name():
    source = "from a._b import _c\nx._d.e._f\ngetattr(x, '_g')\nattrgetter('h._i')\nself._ours, x.__class__"
    assert private_names_in(source) == {"_b", "_c", "_d", "_f", "_g", "_i"}


def test_every_private_name_is_declared():
    files = [path for path in FOLDER.glob("*.py") if not path.name.startswith(("on_", "compiled"))]
    used = {name for path in files for name in private_names_in(path.read_text())}
    assert used - declared_by(INTEGRATIONS) == set()
    assert declared_by(INTEGRATIONS) - used <= {
        part for each in INTEGRATIONS for part in each.module.split(".")
    }


@pytest.mark.parametrize(
    "integration", [each for each in INTEGRATIONS if each.floor], ids=lambda each: each.module
)
def test_the_floor_is_the_release_that_is_tested(integration):
    lines = Path(__file__).parents[2].joinpath("constraints-oldest.txt").read_text().splitlines()
    tested = dict(line.split("==") for line in lines if not line.startswith("#"))
    names, floor = set(map(canonicalize_name, integration.distributions)), Version(integration.floor)
    (oldest,) = (Version(version) for name, version in tested.items() if name in names)
    assert oldest.release[: len(floor.release)] == floor.release
    for needed in map(Requirement, requires("pooltrace")):
        assert needed.name not in names or str(needed.specifier) == f">={floor}"
