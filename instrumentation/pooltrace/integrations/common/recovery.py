"""After a fault in a hook's `end`, what its `begin` started must not stay in progress for ever."""

from pooltrace.model.activities import READ
from pooltrace.model.chores import Chore
from pooltrace.model.connects import Connect
from pooltrace.model.leases import Lease
from pooltrace.model.reads import Read
from pooltrace.model.sessions import Session
from pooltrace.telemetry.clock import now


def stop_timing(begun: object) -> None:
    """Takes whatever a `begin` returned. The `end` may have done any part of its work."""
    match begun:
        case tuple([Session() as session, *_]):  # A statement or a wait.
            if session.calls:
                session.returned(session.state, now(), now())
        case tuple():
            for part in begun:
                stop_timing(part)
        case Read() if begun.session.activity == READ:
            begun.session.switch(begun.session.resting, now())
        case Lease():
            begun.pool.account.in_progress.discard(begun)
        case Connect() if begun.is_open:
            begun.drop()
            if begun.session is not None:
                begun.session.muted = begun.pool is not None
        case Chore() if begun.session.calls:
            begun.end()
