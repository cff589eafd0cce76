"""A framework's own SQL on a connection that the application holds: timed, but not as statements."""

from pooltrace.model.activities import HEALTH_CHECK
from pooltrace.model.events.sessions import Session
from pooltrace.model.reducer.leases import check_template
from pooltrace.model.reducer.sessions import SessionState
from pooltrace.telemetry import catalogue


class PoolQuery:
    """A health check, or the set-up of a new connection."""

    def __init__(self, session: Session, activity: int) -> None:
        self.session = session
        self._activity = activity
        session.mute(True)
        self._start = session.begin_wait(activity)

    def end(self, error_type: str | None = None) -> None:
        session, start = self.session, self._start
        session.mute(session.pool is not None and session.lease is None)
        end = session.end_wait(start, session.status)
        if self._activity != HEALTH_CHECK:
            return
        stats, journal = session.stats, session.journal
        if error_type:
            journal.add((stats.count, catalogue.VALIDATION_FAILURES, ""))
        if template := check_template(stats, stats.attributes, error_type, end - start):
            journal.add_last(
                (SessionState.report_check, session.state, template, session.caller_context(), start, end)
            )


def begin_pool_query(session: Session | None, activity: int) -> PoolQuery | None:
    """None where the SQL is known not to be the application's already."""
    return None if session is None or session.muted else PoolQuery(session, activity)
