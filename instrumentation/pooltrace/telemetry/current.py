"""The caller's OpenTelemetry context, read without the API's layers of calls, which are costly."""

from collections.abc import Callable

from opentelemetry import context
from opentelemetry.trace import INVALID_SPAN, set_span_in_context

_variable = getattr(context._RUNTIME_CONTEXT, "_current_context", None)
current_context: Callable[[], context.Context] = getattr(_variable, "get", context.get_current)

(SPAN_KEY,) = set_span_in_context(INVALID_SPAN, context.Context())
SUPPRESSED_KEY = context._SUPPRESS_INSTRUMENTATION_KEY
SUPPRESSED_PLAIN_KEY = "suppress_instrumentation"
