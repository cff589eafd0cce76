"""Statements that are sent now and answered later. Each span lasts until its answer is seen."""

from typing import Any

from pooltrace.model.activities import EXECUTE
from pooltrace.model.errors import Failure
from pooltrace.model.sessions import Call, Session
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.instance import pipeline as outlet

# Drivers read answers as they send, so this far back they have long arrived.
_MAX_UNANSWERED = 1000

_SKIPPED = Failure("PipelineAborted", None, "sql_error")


def sent(call: Call, cursor: Any, state: int) -> None:
    """In place of `Session.end`."""
    session, statement, parent, start = call
    moment = now()
    session.returned(state, start, moment)
    session.pipelined.append(((session, statement.pipelined, parent, start), cursor))
    if len(session.pipelined) > _MAX_UNANSWERED:
        session.report(session.pipelined.pop(0)[0], moment, None)
        outlet.work_off()


def begin_wait(session: Session) -> float:
    """The caller waits for the answers."""
    start = now()
    session.calls += 1
    session.switch(EXECUTE, start)
    return start


def end_wait(session: Session, start: float, state: int, error: BaseException | None) -> None:
    session.returned(state, start, now())
    if answered(session, error) is None and error is not None:
        session.count_failure(error)


def end_command(call: Call, state: int, error: BaseException | None) -> None:
    """In place of `Session.end`, for a commit or the like that has waited for the answers."""
    session = call[0]
    if answered(session, error) is None:
        session.end(call, state, error)
    else:
        session.returned(state, call[3], end := now())
        session.report(call, end, _SKIPPED)


def answered_so_far(session: Session) -> None:
    while session.pipelined and session.driver.has_answer(session.pipelined[0][1]):
        session.report(session.pipelined.pop(0)[0], now(), None)


def answered(session: Session, error: BaseException | None) -> Failure | None:
    """End the statements sent so far. An error belongs to the first without an answer, if there is one."""
    moment = now()
    waiting, session.pipelined = session.pipelined, []
    failure = None
    has_answer = session.driver.has_answer
    for call, cursor in waiting:
        if failure is not None:
            session.report(call, moment, _SKIPPED)
        else:
            failure = session.count_failure(error) if error is not None and not has_answer(cursor) else None
            session.report(call, moment, failure)
    return failure
