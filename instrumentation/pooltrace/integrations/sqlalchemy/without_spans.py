"""Beside the official instrumentor of a framework, which the driver beneath knows nothing of."""

from weakref import WeakKeyDictionary

from pooltrace.integrations.common.other_instrumentors import covered_by
from pooltrace.model.statements import Statement, StatementBook
from pooltrace.model.targets import Target
from pooltrace.sql.describe import Description
from pooltrace.telemetry.records import Value


class _WithoutSpans(StatementBook):
    """Stands in for a session's statement cache during one call: it measures, and makes no span."""

    def __init__(self, instrumentor: str, cache: StatementBook) -> None:
        super().__init__(cache.account, Target(""))
        self.attributes, self.fallback_name, self.dialect = (
            cache.attributes,
            cache.fallback_name,
            cache.dialect,
        )
        self._instrumentor = instrumentor

    def variant(self, description: Description, extra: tuple[tuple[str, Value], ...] = ()) -> Statement:
        statement = super().variant(description, extra)
        statement.shape = covered_by(self._instrumentor, statement).shape
        return statement


_covered: WeakKeyDictionary[StatementBook, StatementBook] = WeakKeyDictionary()


def covering(instrumentor: str, cache: StatementBook) -> StatementBook:
    if isinstance(cache, _WithoutSpans):
        return cache
    return _covered.get(cache) or _covered.setdefault(cache, _WithoutSpans(instrumentor, cache))
