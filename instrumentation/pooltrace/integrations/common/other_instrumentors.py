"""Living beside an official instrumentor of the same library."""

import sys

from opentelemetry.trace import get_current_span

from pooltrace.runtime.faults import warn_once


def keeps_span(instrumentor: str, is_covered: bool) -> bool:
    """Where the official instrumentor makes a call's span, we keep only its metrics."""
    if not is_covered:
        return True
    warn_once(
        "pooltrace leaves statement spans to opentelemetry-instrumentation-%s, whose spans can carry SQL "
        "literals. To turn it off, set OTEL_PYTHON_DISABLED_INSTRUMENTATIONS=%s or remove its "
        "instrument() call",
        instrumentor,
        instrumentor,
    )
    return False


def is_on(module: str, class_name: str) -> bool:
    """For an instrumentor that patches a library's classes, and so covers every connection."""
    instrumentor = getattr(getattr(sys.modules.get(module), class_name, None), "_instance", None)
    return instrumentor is not None and bool(instrumentor.is_instrumented_by_opentelemetry)


def is_in_span_of(module: str) -> bool:
    """For one that hands out proxies, whose span is the current one when the call reaches us."""
    return getattr(getattr(get_current_span(), "instrumentation_scope", None), "name", None) == module
