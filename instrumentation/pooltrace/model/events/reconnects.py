"""Connection objects that open themselves, and can do so again after they were lost."""

from typing import NamedTuple

from pooltrace.model.activities import BROKEN, CONNECT, IDLE
from pooltrace.model.events import active
from pooltrace.model.events.connects import Connect
from pooltrace.model.events.pools import Pool
from pooltrace.model.events.sessions import Driver
from pooltrace.model.events.waits import Wait, begin_wait
from pooltrace.model.targets import Target


class Opening(NamedTuple):
    connect: Connect | None
    kept: Wait | None = None  # Of a borrowed session, which its lease goes on using.

    def end(self, error: BaseException | None) -> None:
        if self.kept is not None:
            self.kept.session.is_closed = error is not None
            self.kept.end(IDLE if error is None else BROKEN, None)
        if self.connect is not None:
            self.connect.end(error)


def begin_opening(connection: object, target: Target, driver: Driver, pool: Pool | None = None) -> Opening:
    tracker = active.tracker
    if (former := tracker.sessions.get(id(connection))) is not None:
        former.closed()
        if former.lease is not None:
            if connect := tracker.begin_connect(former.target, driver, former.lease.pool):
                connect.session = former
            return Opening(connect, begin_wait(former, CONNECT))
        del tracker.sessions[id(connection)]
    return Opening(tracker.begin_connect(target, driver, pool))
