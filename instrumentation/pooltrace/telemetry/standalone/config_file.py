"""Providers as OTEL_CONFIG_FILE describes them, built by the SDK's own package but never made global."""

import atexit
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from math import inf
from typing import Any

from opentelemetry.sdk.resources import Resource

from pooltrace.runtime.faults import warn_once
from pooltrace.telemetry.standalone.environment import Signal

READER_PACKAGE = "opentelemetry.configuration.file"
_DEFAULT_INTERVAL_MILLIS = 60_000


class ConfigFile:
    """A file that is disabled or cannot be used describes no provider."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.resource = Resource.get_empty()
        self._config: Any = None
        with self._reporting_failure():
            self._package = import_module(READER_PACKAGE)
            config = self._package.load_config_file(path)
            if not config.disabled:
                self.resource = self._package.create_resource(config.resource)
                self._config = config

    def provider(self, signal: Signal, pushing_only: bool = False) -> Any:
        """It starts no periodic collection and does nothing at exit; the caller sees to both."""
        with self._reporting_failure():
            if self._config is None:
                return None
            if signal == "traces" and (described := self._config.tracer_provider):
                limits = self._config.attribute_limits
                return _unregistered(self._package.create_tracer_provider(described, self.resource, limits))
            if signal == "metrics" and (described := self._config.meter_provider):
                readers = [
                    replace(each, periodic=replace(each.periodic, interval=inf)) if each.periodic else each
                    for each in described.readers
                    if each.periodic or not pushing_only
                ]
                described = replace(described, readers=readers)
                return _unregistered(self._package.create_meter_provider(described, self.resource))
        return None

    def metric_interval(self) -> float:
        periodic = [each.periodic for each in self._config.meter_provider.readers if each.periodic]
        intervals = [float(each.interval or _DEFAULT_INTERVAL_MILLIS) for each in periodic]
        return min(intervals, default=_DEFAULT_INTERVAL_MILLIS) / 1000

    @contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        """The package's log and the rest of its messages can quote the file, and so a credential."""
        logger = logging.getLogger("opentelemetry.configuration")
        level = logger.level
        logger.setLevel(logging.CRITICAL)
        try:
            yield
        except Exception as error:
            warn_once(
                "pooltrace cannot use OTEL_CONFIG_FILE (%s), so it does not export: %s",
                self._path,
                _cause(error),
            )
        finally:
            logger.setLevel(level)


def _cause(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and READER_PACKAGE.startswith(str(error.name)):
        return "reading it needs the package opentelemetry-configuration"
    if not type(error).__module__.startswith("opentelemetry.configuration"):
        return type(error).__name__
    summary, underlying = str(error).partition(":")[0], error.__cause__
    if isinstance(underlying, OSError):
        return f"{summary} ({underlying.strerror})"
    if mark := getattr(underlying, "problem_mark", None):
        return f"{summary} at line {mark.line + 1}"
    if place := getattr(underlying, "absolute_path", None):
        return f"{summary} at {'.'.join(map(str, place))}"
    return summary


def _unregistered(provider: Any) -> Any:
    atexit.unregister(provider.shutdown)
    return provider
