"""Who is calling: the span that our spans belong under."""

from opentelemetry.context import Context

from pooltrace.model.accounts import Account
from pooltrace.telemetry.outlet import outlet
from pooltrace.telemetry.records import Parent


def current_parent(context: Context, account: Account) -> Parent:
    return outlet.parent(context)
