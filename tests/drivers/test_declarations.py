"""What the integrations declare is what they use."""

import ast
import re
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

import pooltrace_startup
from pooltrace.integrations import registry
from pooltrace.integrations.integration import declared_in

FOLDER = Path(registry.__file__).parent
PLACES = sorted(path for path in FOLDER.iterdir() if not path.name.startswith("__"))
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


def used_in(files):
    return {name for path in files for name in private_names_in(path.read_text())}


@pytest.mark.parametrize("place", PLACES, ids=lambda place: place.name)
def test_every_private_name_is_declared(place):
    files = list(place.glob("*.py")) if place.is_dir() else [place]
    modules = (".".join(path.relative_to(FOLDER).with_suffix("").parts) for path in files)
    own = [
        each
        for module in modules
        if "on_" in module
        for each in declared_in(f"{registry.__package__}.{module}")
    ]
    # Django tells its own pools by a name of psycopg_pool's, and shared code uses those of several libraries.
    others = {"django": [registry.integrations()["psycopg_pool"]], "common": INTEGRATIONS}.get(place.name, [])
    assert used_in(files) - declared_by([*own, *others]) == set()


def test_start_up_finds_every_database_library():
    assert set(pooltrace_startup.database_packages()) == {
        each.package for each in INTEGRATIONS if each.is_database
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
