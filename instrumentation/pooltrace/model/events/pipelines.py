"""Statements that are sent now and answered later. Each span lasts until its answer is seen."""

from typing import Any

from pooltrace.model.errors import Failure
from pooltrace.model.events.sessions import Call, Session
from pooltrace.model.journal import BATCH
from pooltrace.model.reducer.sessions import SessionState
from pooltrace.telemetry.clock import now

# Drivers read answers as they send, so this far back they have long arrived.
_MAX_UNANSWERED = 1000

# The server never looked at its names, which may be values.
_SKIPPED = Failure("PipelineAborted", None, "sql_error", is_rejection=True)


def sent(call: Call, cursor: Any, status: int) -> None:
    """In place of `Call.end`."""
    session = call.session
    moment = session.end_wait(call.start, status)
    session.journal.add((SessionState.statement_pipelined, call))
    session.pipelined.append((call, cursor))
    session.usual_context = None
    if len(session.pipelined) > _MAX_UNANSWERED:
        session.pipelined.pop(0)[0].report(moment, None)
    if len(session.journal.events) > BATCH:
        session.journal.reduce_batch()


def end_wait(session: Session, start: float, status: int, error: BaseException | None) -> None:
    """The caller has waited for the answers, since `Session.begin_wait`."""
    session.end_wait(start, status)
    if answered(session, error) is None and error is not None:
        session.count_failure(error)


def end_command(call: Call, status: int, error: BaseException | None) -> None:
    """In place of `Call.end`, for a commit or the like that has waited for the answers."""
    if answered(call.session, error) is None:
        call.end(status, error)
    else:
        call.report(call.session.end_wait(call.start, status), _SKIPPED)


def answered_so_far(session: Session) -> None:
    while session.pipelined and session.driver.has_answer(session.pipelined[0][1]):
        session.pipelined.pop(0)[0].report(now(), None)


def answered(session: Session, error: BaseException | None) -> Failure | None:
    """End the statements sent so far. An error belongs to the first without an answer, if there is one."""
    moment = now()
    waiting, session.pipelined = session.pipelined, []
    failure = None
    for call, cursor in waiting:
        if failure is not None:
            call.report(moment, _SKIPPED)
            continue
        if error is not None and not session.driver.has_answer(cursor):
            failure = session.count_failure(error)
        call.report(moment, failure)
    return failure
