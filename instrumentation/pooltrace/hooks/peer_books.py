"""Beside the official instrumentor of a framework, which the driver beneath knows nothing of."""

from weakref import WeakKeyDictionary

from pooltrace.hooks.peers import covered_by
from pooltrace.model.statements import Statement, StatementBook
from pooltrace.model.targets import Target
from pooltrace.sql.describe import Description
from pooltrace.telemetry.records import Value


class _CoveredBook(StatementBook):
    """Stands in for a session's book during one call. Its statements are measured, and make no span."""

    def __init__(self, instrumentor: str, book: StatementBook) -> None:
        super().__init__(book.account, Target(""))
        self.attributes, self.fallback_name, self.dialect = book.attributes, book.fallback_name, book.dialect
        self._instrumentor = instrumentor

    def variant(self, description: Description, extra: tuple[tuple[str, Value], ...] = ()) -> Statement:
        statement = super().variant(description, extra)
        statement.shape = covered_by(self._instrumentor, statement).shape
        return statement


_covered: WeakKeyDictionary[StatementBook, StatementBook] = WeakKeyDictionary()


def covering(instrumentor: str, book: StatementBook) -> StatementBook:
    if isinstance(book, _CoveredBook):
        return book
    return _covered.get(book) or _covered.setdefault(book, _CoveredBook(instrumentor, book))
