"""An OpenTelemetry agent for database pools and drivers."""

from typing import TYPE_CHECKING

from pooltrace.version import __version__

if TYPE_CHECKING:
    from pooltrace.instrumentor import PooltraceInstrumentor

__all__ = ["PooltraceInstrumentor", "__version__"]


def __getattr__(name: str) -> object:
    # Lazy, because BaseInstrumentor imports asyncio and ssl.
    if name == "PooltraceInstrumentor":
        from pooltrace.instrumentor import PooltraceInstrumentor

        return PooltraceInstrumentor
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
