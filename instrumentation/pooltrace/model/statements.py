"""Turns SQL into the shapes of its spans, once for each distinct statement."""

import re
from functools import cached_property, lru_cache
from math import inf
from weakref import WeakSet

from pooltrace import settings
from pooltrace.model.accounts import Account
from pooltrace.model.activities import COMMIT, EXECUTE
from pooltrace.model.errors import Failure
from pooltrace.model.targets import Target
from pooltrace.sql.describe import MAX_READ_CHARACTERS, Description, Effect, describe
from pooltrace.sql.dialects import Dialect
from pooltrace.telemetry import catalogue, names
from pooltrace.telemetry.instance import series_for
from pooltrace.telemetry.records import Attributes, Shape, Value

_MAX_CACHE_BYTES = 3_000_000
_TEXT_ENTRY_BYTES = 150
_STATEMENT_BYTES = 2500
_ON_READS = (names.SYSTEM, names.POOL_NAME, names.QUERY_SUMMARY)
_PHASES = {Effect.COMMIT: "commit", Effect.ROLLBACK: "rollback"}
# Libraries number their savepoints, which would make each one a new statement.
_SAVEPOINT_NAME = re.compile(
    r"""^((?:(?:release|rollback to) )?savepoint|rollback to) ["`]?\w*\d\w*["`]?(?=;?$)""", re.IGNORECASE
)
_DIALECTS = {"postgresql": Dialect.POSTGRESQL, "mysql": Dialect.MYSQL, "mariadb": Dialect.MYSQL}


class Statement:
    def __init__(self, book: "StatementBook", description: Description, extra: Attributes) -> None:
        self._book = book
        self._description = description
        self._extra = extra
        self.text = description.text
        self.effect = description.effect
        self.phase = _PHASES.get(self.effect, "execute")
        self.activity = EXECUTE if self.phase == "execute" else COMMIT
        self.summary = description.summary if self.phase == "execute" else names.SPAN_NAMES[self.phase]
        self.changes_session = self.effect in (Effect.SESSION_STATE, Effect.SESSION_RESET, Effect.ROLLBACK)
        self._labels = book.attributes | ({names.QUERY_SUMMARY: self.summary} if self.summary else {})
        text = {names.QUERY_TEXT: description.text} if description.text else {}
        self.shape = Shape(
            self.phase,
            book.account,
            {**self._labels, **text, **extra},
            series_for(catalogue.OPERATION_DURATION, self._labels),
            name=self.summary or book.fallback_name,
            count_key=names.BACKEND_ID,
        )

    @cached_property
    def read_shape(self) -> Shape:
        return Shape(
            "read",
            self._book.account,
            {name: self._labels[name] for name in _ON_READS if name in self._labels},
            series_for(catalogue.RETURNED_ROWS, self._labels),
            shortest=settings.current.min_span_duration,
            count_key=names.RETURNED_ROWS,
            seconds_keys=(names.FETCH_SECONDS,),
        )

    @cached_property
    def without_span(self) -> "Statement":
        """Measured only, since another instrumentor makes the span."""
        twin = Statement(self._book, self._description, self._extra)
        twin.shape.shortest = inf
        twin.with_span = self
        return twin

    @cached_property
    def with_span(self) -> "Statement":
        return self

    @cached_property
    def pipelined(self) -> "Statement":
        return self._with({names.PIPELINED: True})

    @cached_property
    def rolled_back(self) -> "Statement":
        """A commit of an aborted transaction: the server rolls back, and the driver reports no error."""
        return self._with({names.COMMIT_ROLLED_BACK: True}, effect=Effect.ROLLBACK)

    def as_batch(self, size: int | None) -> "Statement":
        if size == 1:
            return self
        extra = {} if size is None else {names.BATCH_SIZE: size}
        return self._book.variant(self._batch_description, tuple(extra.items()))

    @cached_property
    def _batch_description(self) -> Description:
        return self._description._replace(summary=f"BATCH {self.summary}".strip()[:255], effect=Effect.NONE)

    def _with(self, extra: Attributes, effect: Effect | None = None) -> "Statement":
        description = self._description._replace(effect=effect or self.effect)
        twin = Statement(self._book, description, {**self._extra, **extra})
        twin.shape.shortest = self.shape.shortest
        return twin

    def failed_shape(self, failure: Failure) -> Shape:
        series = series_for(catalogue.OPERATION_DURATION, self._labels | failure.metric_attributes)
        return self.shape.variant(failure.attributes, series=series)


class StatementBook:
    """The statements of one account on one database. All books share one memory limit."""

    def __init__(self, account: Account, target: Target) -> None:
        self.account = account
        self.attributes: dict[str, Value] = target.attributes | account.attributes
        self.fallback_name = str(self.attributes.get(names.NAMESPACE, target.system))
        self.dialect = _DIALECTS.get(target.system, Dialect.OTHER)
        self.by_text: dict[object, Statement] = {}
        self._by_description: dict[object, Statement] = {}
        _books.add(self)

    def statement(self, sql: str | bytes) -> Statement:
        if len(sql) > MAX_READ_CHARACTERS:  # Even hashing it would take longer than reading its start.
            return self.variant(describe(sql, self.dialect))
        # Under `python -b`, comparing bytes with equal text warns.
        key = sql if type(sql) is str else (sql,)
        return self.by_text.get(key) or self._learn(key, sql)

    def _learn(self, key: object, sql: str | bytes) -> Statement:
        description = describe(sql, self.dialect)
        if len(description.text) < 100 and (savepoint := _SAVEPOINT_NAME.match(description.text)):
            description = description._replace(text=f"{savepoint[1]} ?{description.text[savepoint.end() :]}")
        statement = self.by_text[key] = self._by_description.get(description) or self.variant(description)
        _spend(_TEXT_ENTRY_BYTES + len(sql))
        return statement

    def variant(self, description: Description, extra: tuple[tuple[str, Value], ...] = ()) -> Statement:
        key = (description, extra) if extra else description
        statement = self._by_description.get(key)
        if statement is None:
            statement = self._by_description[key] = Statement(self, description, dict(extra))
            _spend(_STATEMENT_BYTES + 2 * len(description.text))
        return statement

    def clear(self) -> None:
        self.by_text.clear()
        self._by_description.clear()


_books: WeakSet[StatementBook] = WeakSet()
_cached_bytes = 0


def _spend(size: int) -> None:
    global _cached_bytes
    _cached_bytes += size
    if _cached_bytes > _MAX_CACHE_BYTES:
        _cached_bytes = 0
        for reference in _books.data.copy():  # type: ignore[attr-defined]
            if book := reference():
                book.clear()


book_for = lru_cache(maxsize=256)(StatementBook)
