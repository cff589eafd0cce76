"""Living beside an official instrumentor of the same library."""

from pooltrace.faults import warn_once
from pooltrace.model.statements import Statement


def covered_by(instrumentor: str, statement: Statement) -> Statement:
    """The official instrumentor makes this call's span. We keep only its metrics."""
    warn_once(
        "pooltrace leaves statement spans to opentelemetry-instrumentation-%s, whose spans can carry SQL "
        "literals. To turn it off, set OTEL_PYTHON_DISABLED_INSTRUMENTATIONS=%s or remove its "
        "instrument() call",
        instrumentor,
        instrumentor,
    )
    return statement.without_span
