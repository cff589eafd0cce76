"""SQLAlchemy's statements, where the driver does not report them or the official instrumentor does too.

A dialect is patched only once one of the two is seen, so the usual stacks pay nothing here.
"""

from typing import Any

from sqlalchemy.engine import cursor as results
from sqlalchemy.engine.default import DefaultDialect

from pooltrace.integrations.common import any_driver
from pooltrace.integrations.common.hooking import End
from pooltrace.integrations.common.other_instrumentors import keeps_span
from pooltrace.integrations.sqlalchemy.hooking import around
from pooltrace.model.activities import IN_TRANSACTION
from pooltrace.model.events import active
from pooltrace.model.events.sessions import NO_BATCH, Call, Session

# The call with SQLAlchemy's execution context; or, where the driver reports the call, just its session.
_Running = tuple[Call, Any] | Session


def _holder(proxy: Any) -> Any:
    """The pool's slot, or for a detached connection its proxy."""
    return getattr(proxy, "_connection_record", None) or proxy


def _begin_statement(sql: Any, context: Any, batch: Any = NO_BATCH) -> _Running | None:
    proxy = getattr(context, "_dbapi_connection", None)
    own = active.tracker.sessions.get(id(_holder(proxy)))
    is_covered = hasattr(context, "_otel_span")
    session = own or (any_driver.hooked_session(proxy) if is_covered else None)
    if session is None or session.muted:
        return None
    has_span = keeps_span("sqlalchemy", is_covered)
    if own is None:
        session.leave_spans(True)
        return session
    return (call, context) if (call := session.begin_with(sql, context, batch, has_span)) else None


def _end_statement(running: _Running, _dialect: Any, _result: Any, error: BaseException | None) -> None:
    if isinstance(running, Session):
        running.leave_spans(False)
        return
    call, context = running
    autocommit = context.root_connection._is_autocommit_isolation()
    call.end(any_driver.transaction_status(context._dbapi_connection, not autocommit), error)


def _begin_ending(proxy: Any, sql: str) -> tuple[Call, Any] | None:
    session = active.tracker.sessions.get(id(_holder(proxy)))
    if session is None or session.muted:
        return None
    # The application may have used the driver's cursor by itself.
    if any_driver.transaction_status(proxy, session.status == IN_TRANSACTION) != IN_TRANSACTION:
        return None
    return (call, proxy) if (call := session.begin(sql)) else None


def _end_ending(begun: tuple[Call, Any], _dialect: Any, _result: Any, error: BaseException | None) -> None:
    call, proxy = begun
    call.end(any_driver.transaction_status(proxy, False), error)


def watch_statements(dialect: Any) -> None:
    kind = type(dialect)
    if not issubclass(kind, DefaultDialect):
        return

    # A subclass gets patches of its own, and would pass through these as well.
    def begin(called: Any, statement: Any, context: Any) -> _Running | None:
        return _begin_statement(statement, context) if type(called) is kind else None

    def begin_batch(called: Any, statement: Any, parameters: Any, context: Any) -> _Running | None:
        return _begin_statement(statement, context, parameters) if type(called) is kind else None

    around(kind, "do_execute", begin, _end_statement)
    around(kind, "do_execute_no_params", begin, _end_statement)
    around(kind, "do_executemany", begin_batch, _end_statement)


def watch_everything(dialect: Any) -> None:
    """For a driver that we do not hook."""
    kind = type(dialect)
    if not issubclass(kind, DefaultDialect):
        return
    watch_statements(dialect)
    for method, sql in (("do_commit", "COMMIT"), ("do_rollback", "ROLLBACK")):

        def begin(called: Any, dbapi_connection: Any, _sql: str = sql) -> tuple[Call, Any] | None:
            return _begin_ending(dbapi_connection, _sql) if type(called) is kind else None

        around(kind, method, begin, _end_ending)
    for strategy in (results.CursorFetchStrategy, results.BufferedRowCursorFetchStrategy):
        for method, end in _FETCH_ENDS.items():
            if method in vars(strategy):
                around(strategy, method, _begin_fetch, end)


_reader = any_driver.reader_for(lambda context: _holder(getattr(context, "_dbapi_connection", None)))


def _begin_fetch(_strategy: Any, result: Any) -> tuple[Session, Any] | None:
    context = getattr(result, "context", None)
    read = context and _reader.begin(context)
    return None if read is None else (read, context)


def _ending_fetch(end: End) -> End:
    return lambda begun, _strategy, rows, error: end(begun[0], begun[1], rows, error)


_FETCH_ENDS = {
    "fetchone": _ending_fetch(_reader.end_row),
    "fetchmany": _ending_fetch(_reader.end_some),
    "fetchall": _ending_fetch(_reader.end_all),
}
