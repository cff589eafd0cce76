"""A framework's own SQL on a connection that the application holds: timed, but not as statements."""

from pooltrace.model.activities import HEALTH_CHECK
from pooltrace.model.leases import SLOW_CHECK
from pooltrace.model.sessions import Session
from pooltrace.telemetry import catalogue, names
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.direct.context import current_context
from pooltrace.telemetry.instance import pipeline as outlet
from pooltrace.telemetry.records import Shape


class Chore:
    def __init__(self, session: Session, activity: int) -> None:
        self.session = session
        self.activity = activity
        self.start = now()
        session.muted = True
        session.calls += 1
        session.switch(activity, self.start)

    def end(self, error_type: str | None = None) -> None:
        session, start, end = self.session, self.start, now()
        session.muted = session.pool is not None and session.lease is None
        session.returned(session.state, start, end)
        if self.activity != HEALTH_CHECK or not (error_type or end - start >= SLOW_CHECK):
            return
        account = session.account
        if error_type:
            account.count(catalogue.VALIDATION_FAILURES)
        shape = Shape(
            "health_check",
            account,
            account.attributes | ({names.ERROR_TYPE: error_type} if error_type else {}),
        )
        parent = session.find_parent(current_context())
        if not parent.trace_id:
            parent = outlet.reserve(shape, parent, start)
        outlet.emit((shape, parent, start, end, end - start, None, None))


def begin_chore(session: Session | None, activity: int) -> Chore | None:
    """None where the SQL is known to be housekeeping already."""
    return None if session is None or session.muted else Chore(session, activity)
