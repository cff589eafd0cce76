"""The caller's context and the global providers, read without the API's costly layers of calls."""

from collections.abc import Callable
from typing import Any

from opentelemetry import context, metrics, trace

from pooltrace.telemetry.direct.compat import UnsupportedSetup, private

SUPPRESSED_PLAIN_KEY = "suppress_instrumentation"

# An object and its attribute, which is None until there is a global provider.
ProviderSlot = tuple[object, str]


def _context_getter() -> Callable[[], context.Context]:
    try:
        runtime = private(context, "_RUNTIME_CONTEXT")
        if type(runtime).__module__.startswith("opentelemetry.context."):
            return private(runtime, "_current_context").get  # type: ignore[no-any-return]
    except UnsupportedSetup:
        pass
    return context.get_current


def _suppression_key() -> str:
    try:
        return str(private(context, "_SUPPRESS_INSTRUMENTATION_KEY"))
    except UnsupportedSetup:
        from opentelemetry.instrumentation.utils import suppress_instrumentation  # Slow to import.

        token = context.attach(context.Context())
        with suppress_instrumentation():
            keys = context.get_current().keys() - {SUPPRESSED_PLAIN_KEY}
        context.detach(token)
        return next(iter(keys), SUPPRESSED_PLAIN_KEY)


current_context = _context_getter()
SUPPRESSED_KEY = _suppression_key()
(SPAN_KEY,) = trace.set_span_in_context(trace.INVALID_SPAN, context.Context())


class _GlobalProviders:
    """The providers that the application has set, or None in place of the API's proxies."""

    @property
    def tracer_provider(self) -> Any:
        provider = trace.get_tracer_provider()
        return None if isinstance(provider, trace.ProxyTracerProvider) else provider

    @property
    def meter_provider(self) -> Any:
        provider = metrics.get_meter_provider()
        is_the_apis = type(provider).__module__.startswith("opentelemetry.metrics")
        return None if is_the_apis and not isinstance(provider, metrics.NoOpMeterProvider) else provider


global_providers = _GlobalProviders()


def tracer_provider_slot() -> ProviderSlot:
    try:
        private(trace, "_TRACER_PROVIDER")
    except UnsupportedSetup:
        return global_providers, "tracer_provider"
    return trace, "_TRACER_PROVIDER"


def meter_provider_slot() -> ProviderSlot:
    try:
        private(module := private(metrics, "_internal"), "_METER_PROVIDER")
    except UnsupportedSetup:
        return global_providers, "meter_provider"
    return module, "_METER_PROVIDER"
