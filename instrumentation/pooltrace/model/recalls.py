"""Leases that end without a release, because the pool has taken their slot back by itself."""

from pooltrace.model.activities import BROKEN, IDLE
from pooltrace.model.pools import Pool
from pooltrace.model.sessions import Session


def recall(session: Session, reason: str) -> None:
    """The connection is gone. Unless it broke, its holder is not to blame for the state it was in."""
    if session.lease is not None:
        if reason == "pool_closed":
            session.account.recalled.append(session.lease)
        session.lease.begin_release(BROKEN if reason == "broken" else IDLE).end_release(None)
    session.closed(reason)


def recall_all(pool: Pool) -> None:
    for lease in pool.leases.copy():
        recall(lease.session, "pool_closed")
