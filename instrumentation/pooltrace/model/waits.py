"""Time on the server that has no span of its own: preparing a statement, or moving to its next result."""

from pooltrace.model.activities import READ
from pooltrace.model.sessions import Call, Session
from pooltrace.model.statements import Statement
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.records import Parent

_PREPARED = 0  # A key of `Session.results` that is no cursor's id.
_LONGEST_PAUSE = 0.01

Wait = tuple[Session, float]


def end_preparation(call: Call, state: int, error: BaseException | None) -> None:
    """Goes with `Session.begin`. Only a failure is reported: the span is the execution's."""
    session = call[0]
    if error is not None:
        session.end(call, state, error)
    else:
        session.returned(state, call[3], now())
        session.results[_PREPARED] = call


def begin_prepared(session: Session, statement: Statement, cursor: object = None) -> Call:
    """An execution that follows straight on its preparation includes it, and so any wait for a lock."""
    call = session.results.pop(_PREPARED, None)
    if call is None or not (call[1] is statement is session.last_statement):
        return session.begin(statement, cursor)
    if now() - session.since > _LONGEST_PAUSE:
        return session.begin(statement, cursor)
    if cursor is not None:
        session.results[id(cursor)] = call
    begin_wait(session, statement.activity)
    return call


def begin_wait(session: Session, activity: int = READ) -> Wait:
    session.calls += 1
    session.switch(activity, start := now())
    return session, start


def end_wait(wait: Wait, state: int, error: BaseException | None) -> None:
    session, start = wait
    session.returned(state, start, now())
    if error is not None:
        session.count_failure(error)


def another_result(session: Session, cursor: object) -> None:
    """The cursor now holds a further result of the last statement, which gets a read of its own."""
    if read := session.reads.get(id(cursor)):
        read.finish()
    if session.last_statement is not None:
        session.results.setdefault(id(cursor), (session, session.last_statement, Parent(0, 0, False), 0.0))
