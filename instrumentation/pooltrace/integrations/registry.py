"""Finds the integrations, and installs each one whole or not at all."""

import functools
import pkgutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pooltrace_startup
from pooltrace.integrations.integration import Integration, declared_in
from pooltrace.model import sites
from pooltrace.patching.arguments import MissingSeam
from pooltrace.patching.patches import all_or_nothing, unpatch_all
from pooltrace.patching.private_names import missing_among
from pooltrace.runtime.faults import warn_once

# By the module of each library that has been imported: None where it is hooked, or else why it is not.
outcomes: dict[str, str | None] = {}


@functools.cache
def integrations() -> dict[str, Integration]:
    """By the module that triggers each."""
    files = _declaring_files(Path(__file__).parent, "pooltrace.integrations")
    return {each.module: each for file in files for each in declared_in(file)}


def _declaring_files(folder: Path, package: str) -> Iterator[str]:
    for _, name, is_package in pkgutil.iter_modules([str(folder)]):
        if is_package:
            yield from _declaring_files(folder / name, f"{package}.{name}")
        elif name.startswith(pooltrace_startup.DECLARING):
            yield f"{package}.{name}"


def install_on_import(then: Callable[[Integration], object]) -> None:
    """Hook each library once it has been imported, and call `then` where that has worked."""

    def imported(module: str) -> None:
        if _install(integrations()[module]):
            then(integrations()[module])

    for each in integrations().values():
        sites.passed_through.update((each.package, *each.passed_through))
    for module in integrations():
        pooltrace_startup.when_imported(module, imported)


def _install(integration: Integration) -> bool:
    # PyMySQL can stand in for MySQLdb. Looking for submodules under that name would load them a second time.
    real_name = getattr(sys.modules.get(integration.module), "__name__", None)
    if real_name != integration.module and real_name in integrations():
        return False
    try:
        for needed in integration.requires:
            if not (is_hooked(needed) or _install(integrations()[needed])):
                raise MissingSeam(needed)
        if missing := list(missing_among(integration.private_names)):
            raise MissingSeam(*missing)
        with all_or_nothing():
            integration.install()
    except Exception as error:
        why = str(error) if isinstance(error, MissingSeam) else f"{type(error).__name__}: {error}"
        outcomes[integration.module] = why
        warn_once("pooltrace cannot hook this version of %s: %s", integration.module, why)
        return False
    outcomes[integration.module] = None
    return True


def is_hooked(module: str) -> bool:
    return outcomes.get(module, "not imported") is None


def uninstall_all() -> None:
    unpatch_all()
    outcomes.clear()
