"""One borrow, from asking the pool to giving the connection back: the acquire, lease and release spans."""

from _thread import get_ident
from contextvars import Token

from opentelemetry.context import Context

from pooltrace.model import leaks
from pooltrace.model.activities import (
    BROKEN,
    HEALTH_CHECK,
    IDLE,
    IDLE_HELD,
    IDLE_IN_TRANSACTION,
    POOL_WAIT,
    RELEASE,
    STATES,
    UNCOUNTED,
)
from pooltrace.model.callers import current_parent, submitted_from
from pooltrace.model.errors import type_name
from pooltrace.model.pools import Pool
from pooltrace.model.scopes import leave, scope
from pooltrace.model.sessions import Session, postponed
from pooltrace.model.sites import Site
from pooltrace.telemetry import catalogue, names
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.direct.context import current_context
from pooltrace.telemetry.instance import pipeline as outlet
from pooltrace.telemetry.records import Parent, Shape, Value
from pooltrace.telemetry.route import BATCH

# Every acquire is pending for an instant; only one that took this long counts towards the peak.
_REAL_WAIT = 0.001
SLOW_CHECK = 0.01

Split = tuple[float, float, float, float]  # Held, database, idle in a transaction, idle outside one.
Child = tuple[Shape, float, float, int | None]


class Lease:
    # Defaults stand here, so that the usual borrow does not pay to set them.
    activity = POOL_WAIT
    children: tuple[Child, ...] = ()
    failed_checks = 0
    inside: Parent | None = None  # Set where the lease is the root of its trace.
    release_shape: Shape | None = None  # Set where it is not the pool's plain one.
    task: str | None = None
    token: Token[object] | None = None

    session: Session
    granted_at: float
    seconds_before: list[float]  # The session's, when it was granted.
    place: Parent  # Of the lease span.

    def __init__(self, pool: Pool, site: Site | None) -> None:
        """The caller asks the pool for a connection."""
        context = current_context()
        self.context: Context | None = context
        self.parent = current_parent(context, pool.account)
        self.pool = pool
        self.site = site or submitted_from()
        self.thread = get_ident()
        if pool.nests:
            self.token = scope.set(self)
        self.start = self.since = now()
        try:
            pool.waiting.add(self)
        except BaseException:  # An interrupt, which Python delivers after a call.
            pool.waiting.discard(self)
            raise

    @property
    def is_waiting(self) -> bool:
        return self in self.pool.waiting

    def switch(self, activity: int, moment: float) -> None:
        self.pool.account.seconds[self.activity] += moment - self.since
        self.since = moment
        self.activity = activity

    def begin_check(self) -> float:
        self.switch(HEALTH_CHECK, start := now())
        return start

    def end_check(self, start: float, session: Session | None, error: BaseException | None) -> None:
        self.switch(POOL_WAIT, end := now())
        attributes: dict[str, Value] = dict(self.pool.attributes)
        if error is not None:
            attributes[names.ERROR_TYPE] = type_name(error)
        if isinstance(error, Exception):
            self.failed_checks += 1
            check_failed(self.pool, session)
        elif session is not None:
            session.failed_check = False
        if error is not None or end - start >= SLOW_CHECK:
            self.add_child(Shape("health_check", self.pool.account, attributes), start, end, None)

    def add_child(self, shape: Shape, start: float, end: float, backend_id: int | None) -> None:
        # Only when the acquire ends is it known which trace they belong to.
        self.children += ((shape, start, end, backend_id),)

    def stop_waiting(self) -> float:
        moment = now()
        pool = self.pool
        if moment - self.start > _REAL_WAIT:
            pool.account.pending_peak = max(pool.account.pending_peak, len(pool.waiting))
        pool.waiting.discard(self)
        pool.account.seconds[self.activity] += moment - self.since
        if self.token is not None:
            leave(self.token)
            self.token = None
        return moment

    def granted(self, session: Session) -> None:
        self.granted_at = moment = self.stop_waiting()
        pool, start = self.pool, self.start
        if session.lease is not None:  # Its return escaped the hooks.
            session.lease.end(session.state)
        if session.pool is not pool:
            session.move_to(pool)
        parent = self.place = self.parent
        if not parent.trace_id:
            self.place = outlet.reserve(pool.lease_shape(self.site), parent, start)
            parent = self.parent = self.inside = self.place.inside()
        self.session = session
        session.lease = self
        session.context = self.context
        session.parent = parent
        session.muted = False
        session.calls = 0  # An interrupt may have cut a call's bookkeeping short.
        self.context = session.last_statement = session.session_state_since = None
        session.since = moment  # Until now it was nobody's, and that time is not counted.
        session.activity = session.resting = IDLE_HELD
        self.seconds_before = session.seconds.copy()
        pool.leases[self] = False
        if len(pool.leases) > pool.account.used_peak:
            pool.account.used_peak = len(pool.leases)
        if self.children:
            self.report_acquire(pool.acquire_shape, parent, moment)
        else:
            outlet.emit((pool.acquire_shape, parent, start, moment, moment - start, None, None))

    def report_acquire(self, shape: Shape, parent: Parent, end: float) -> None:
        """For an acquire that may have children, or start a trace."""
        if shape.shortest > 0:
            shape = shape.variant({}, shortest=0.0)
        parent = outlet.reserve(shape, parent, self.start)
        inside = parent.inside()
        for child, start, child_end, backend_id in self.children:
            outlet.emit((child, inside, start, child_end, child_end - start, backend_id, None))
        self.children = ()
        outlet.emit((shape, parent, self.start, end, end - self.start, None, None))

    def split(self, moment: float) -> Split:
        """Of a lease that goes on."""
        session = self.session
        seconds = session.seconds.copy()
        seconds[session.activity] += moment - session.since
        return self._split(moment, seconds)

    def _split(self, moment: float, seconds: list[float]) -> Split:
        in_transaction = seconds[IDLE_IN_TRANSACTION] - self.seconds_before[IDLE_IN_TRANSACTION]
        outside = seconds[IDLE_HELD] - self.seconds_before[IDLE_HELD]
        held = moment - self.granted_at
        database = held - in_transaction - outside
        return held, database if database > 1e-9 else 0.0, in_transaction, outside

    def report(
        self, end: float, split: Split, marks: dict[str, Value] | None = None, **changes: object
    ) -> None:
        shape = self.pool.lease_shape(self.site)
        if self.session.session_state_since is not None:
            marks = {**(marks or {}), names.LEASE_SESSION_STATE: True}
        if marks:
            shape = shape.variant(marks, **changes)
        start = self.granted_at if self.inside is None else self.start
        outlet.emit((shape, self.place, start, end, split[0], self.session.backend_id, split))

    def _let_go(self, moment: float) -> tuple[Split, bool]:
        """Detach from the session and the pool. Also says whether the lease was overdue."""
        session = self.session
        session.lease = session.context = session.transaction_since = None
        session.muted = True
        seconds = session.seconds
        seconds[session.activity] += moment - session.since
        session.activity = session.resting = UNCOUNTED
        overdue = self.pool.leases.pop(self, False)
        if session.is_closed:
            session.retire()
        if self.pool.is_closed:
            self.pool.leave_if_done()
        return self._split(moment, seconds), overdue

    def begin_release(self, state: int) -> "Lease":
        """The connection is no longer the caller's."""
        session, pool = self.session, self.pool
        if session.reads or session.pipelined:
            session.finish_results()
        session.results.clear()
        self.since = moment = now()
        split, overdue = self._let_go(moment)
        self.activity = RELEASE
        pool.account.in_progress.add(self)
        shape = pool.lease_shapes.get(self.site)
        if overdue:
            leaks.came_back(self, moment, split)
            self._mark_release({names.LEASE_LEAK: "returned", names.LEASE_HELD: split[0]})
        elif shape is None or self.inside or session.session_state_since:
            self.report(moment, split)
        else:
            outlet.emit((shape, self.place, self.granted_at, moment, split[0], session.backend_id, split))
        if state != IDLE:
            pool.account.count(catalogue.DIRTY_RETURNS, STATES[state])
            self._mark_release({names.RELEASE_DIRTY: STATES[state]})
            session.state = IDLE  # The pool will see to that, or discard it.
            if state == BROKEN:
                session.closed("broken")
        return self

    def end(self, state: int) -> None:
        """For a lease that ends without a release."""
        self.pool.account.in_progress.discard(self.begin_release(state))

    def _mark_release(self, marks: dict[str, Value]) -> None:
        self.release_shape = (self.release_shape or self.pool.release_shape).variant(marks, shortest=0.0)

    def end_release(self, error: BaseException | None) -> None:
        """By now another caller may have the session, so this leaves it alone."""
        end, account = now(), self.pool.account
        account.in_progress.discard(self)
        account.seconds[RELEASE] += end - self.since
        if error is not None:
            self._mark_release({names.ERROR_TYPE: type_name(error)})
        outlet.emit(
            (self.release_shape or self.pool.release_shape, self.parent, self.since, end, 0.0, None, None)
        )
        if len(outlet.pending) >= BATCH:
            outlet.work_off()

    def abandon(self, slot_lost: bool) -> None:
        """Collected without being returned. Safe inside the garbage collector."""
        moment = now()
        if slot_lost:
            self.pool.lost.append(self)
        else:
            self.session.state = IDLE
        split, overdue = self._let_go(moment)
        self.pool.account.count(catalogue.LEAKS, "collected")
        postponed.append(lambda: leaks.collected(self, moment, split, overdue))


def check_failed(pool: Pool, session: Session | None) -> None:
    pool.account.count(catalogue.VALIDATION_FAILURES)
    if session is not None:
        session.failed_check = True


def waiting_lease() -> Lease | None:
    """The acquire that the calling code runs inside."""
    lease = scope.get()
    return lease if type(lease) is Lease and lease.is_waiting else None
