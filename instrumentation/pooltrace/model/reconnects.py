"""Connection objects that open themselves, and can do so again after they were lost."""

from typing import NamedTuple

from pooltrace.model import waits
from pooltrace.model.activities import BROKEN, CONNECT, IDLE
from pooltrace.model.connects import Connect, begin_connect
from pooltrace.model.pools import Pool
from pooltrace.model.sessions import Driver, Session, sessions
from pooltrace.model.targets import Target


class Opening(NamedTuple):
    connect: Connect | None
    kept: waits.Wait | None = None  # Of a borrowed session, which its lease goes on using.


def begin_opening(connection: object, target: Target, driver: Driver, pool: Pool | None = None) -> Opening:
    former = sessions.get(id(connection))
    if former is not None:
        former.closed()
        if former.lease is not None:
            return _begin_reopening(former, former.lease.pool)
        del sessions[id(connection)]
    return Opening(begin_connect(target, driver, pool))


def _begin_reopening(session: Session, pool: Pool) -> Opening:
    connect = begin_connect(session.target, session.driver, pool)
    if connect is not None:
        connect.session = session
    return Opening(connect, waits.begin_wait(session, CONNECT))


def end_opening(opening: Opening, error: BaseException | None) -> None:
    if opening.kept is not None:
        opening.kept[0].is_closed = error is not None
        waits.end_wait(opening.kept, IDLE if error is None else BROKEN, None)
    if opening.connect is not None:
        opening.connect.end(error)
