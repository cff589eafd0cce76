"""The agent as an OpenTelemetry instrumentor."""

from collections.abc import Collection
from typing import Any

from opentelemetry.instrumentation.instrumentor import BaseInstrumentor  # type: ignore[attr-defined]

import pooltrace_startup
from pooltrace.runtime.agent import agent


class PooltraceInstrumentor(BaseInstrumentor):  # type: ignore[misc]
    """Switches the agent on and off from code.

    The state lives in `agent`, not in the base class: the environment variable may have switched the
    agent on already, and a later call with explicit providers must still take effect.
    """

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    @property
    def is_instrumented_by_opentelemetry(self) -> bool:
        return agent.is_active

    def instrument(self, **kwargs: Any) -> None:
        """Takes `tracer_provider` and `meter_provider`; without them the global ones are used."""
        agent.activate(kwargs.get("tracer_provider"), kwargs.get("meter_provider"))

    def uninstrument(self, **kwargs: Any) -> None:
        self._uninstrument()

    def _uninstrument(self, **kwargs: Any) -> None:
        agent.deactivate()


class AutoInstrumentor(PooltraceInstrumentor):
    """What `opentelemetry-instrument` loads. Unlike a call in code, it obeys POOLTRACE_ENABLED=false."""

    _instance = None

    def instrument(self, **kwargs: Any) -> None:
        if pooltrace_startup.switch() is not False:
            super().instrument(**kwargs)
