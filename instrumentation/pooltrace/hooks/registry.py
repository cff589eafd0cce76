"""Finds the integrations, and installs each one whole or not at all."""

import functools
import pkgutil
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from pooltrace.hooks.arguments import MissingSeam
from pooltrace.hooks.integration import Integration
from pooltrace.hooks.patches import all_or_nothing
from pooltrace.hooks.private_names import missing_among

installed: set[str] = set()


@functools.cache
def integrations() -> dict[str, Integration]:
    """By the module that triggers each."""
    files = (each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]))
    declaring = (import_module(f"{__package__}.{name}") for name in files if name.startswith("on_"))
    declared = (each for module in declaring for each in vars(module).values())
    return {each.module: each for each in declared if isinstance(each, Integration)}


def checked(module: str) -> Callable[[Callable[[], None]], Callable[[], None]]:
    def decorate(install: Callable[[], None]) -> Callable[[], None]:
        def install_checked() -> None:
            installed.discard(module)
            for needed in integrations()[module].requires:
                integrations()[needed].install()
            if missing := ", ".join(missing_among(integrations()[module].private_names)):
                raise MissingSeam(missing)
            with all_or_nothing():
                install()
            installed.add(module)

        return install_checked

    return decorate
