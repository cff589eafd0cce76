"""Opening one physical connection. A pool, a framework and a driver may each announce the same one."""

from opentelemetry.context import Context, get_current

from pooltrace.model.accounts import account_for
from pooltrace.model.activities import CONNECT, POOL_WAIT
from pooltrace.model.callers import current_parent
from pooltrace.model.errors import connect_failure
from pooltrace.model.leases import waiting_lease
from pooltrace.model.pools import Pool
from pooltrace.model.scopes import UNTRACED, leave, scope
from pooltrace.model.sessions import Driver, Session
from pooltrace.model.targets import Target
from pooltrace.telemetry import catalogue, names
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.instance import pipeline as outlet
from pooltrace.telemetry.records import Shape


class Connect:
    """Owned by the outermost layer, so that its set-up queries are part of it."""

    def __init__(self, target: Target, pool: Pool | None) -> None:
        outlet.ready()
        self.target = target
        self.pool = pool
        self.session: Session | None = None
        self.driver: Driver | None = None
        self.is_open = True
        self.met_pool = False  # Whether it has proved to be a borrow from some other pool.
        self.account = pool.account if pool else account_for(target.label, pooled=False)
        lease = waiting_lease()
        self._lease = lease if lease is not None and lease.pool is pool else None
        # A pool's background connect may serve anyone, so it belongs to nobody's trace or time.
        self._parent = outlet.parent(Context()) if pool else current_parent(get_current(), self.account)
        self._token = scope.set(self)
        self.activity = CONNECT
        self.since = now()
        if pool is None:
            self.account.in_progress.add(self)
        else:
            pool.connecting.add(self)
        if self._lease is not None:
            self._lease.switch(CONNECT, self.since)

    def drop(self) -> None:
        """Nothing was opened after all, so nothing is reported."""
        self.is_open = False
        leave(self._token)
        self.account.in_progress.discard(self)
        if self.pool is not None:
            self.pool.connecting.discard(self)

    def end(self, error: BaseException | None) -> None:
        start, end = self.since, now()
        self.is_open = False
        leave(self._token)
        session, pool, account = self.session, self.pool, self.account
        if pool is None:
            account.in_progress.discard(self)
            if session is not None:
                session.muted = False
                # Of several hosts, another than the first may have answered.
                account = session.account
            account.seconds[CONNECT] += end - start
        failure = (
            None if error is None else connect_failure(error, self.driver and self.driver.error_code(error))
        )
        attributes = (session.target if session else self.target).attributes | (pool or account).attributes
        if failure is None:
            series = account.series(catalogue.CREATE_TIME)
            shape = Shape("connect", account, attributes, series, count_key=names.BACKEND_ID)
        else:
            shape = Shape("connect", account, attributes | failure.attributes, count_key=names.BACKEND_ID)
            account.count(catalogue.ERRORS, failure.kind)
        account.count(catalogue.CONNECTS, "failed" if failure else "ok")
        if pool is not None:
            pool.connecting.discard(self)
            # A connect that was cut short had not succeeded in the time that its caller had.
            pool.last_connect_failure = failure
            if session is not None and not account.target.host:
                account.target = session.target
        backend_id = session.backend_id if session else None
        if self._lease is not None and self._lease.is_waiting:
            self._lease.switch(POOL_WAIT, end)
            self._lease.add_child(shape, start, end, backend_id)
        else:
            parent = self._parent if self._parent.trace_id else outlet.reserve(shape, self._parent, start)
            outlet.emit((shape, parent, start, end, end - start, backend_id, None))


def _enclosing() -> Connect | None:
    connect = scope.get()
    return connect if type(connect) is Connect and connect.is_open and connect.session is None else None


def note_refusal(pool: Pool) -> None:
    """What a framework takes for a failed connect may be this pool's refusal."""
    if (connect := _enclosing()) is not None and connect.pool is not pool:
        connect.met_pool = connect.pool is None or connect.pool.is_tentative


def begin_connect(target: Target, driver: Driver | None = None, pool: Pool | None = None) -> Connect | None:
    """None where an outer layer has announced this connection already."""
    if scope.get() is UNTRACED:
        return None
    outer = None if pool else _enclosing()
    connect = outer or Connect(target, pool)
    connect.driver = driver or connect.driver
    if target.host:
        connect.target = target
    return None if outer else connect


def connected(connection: object, driver: Driver, target: Target, backend_id: int | None) -> Session:
    """The driver has a new connection, or a hook meets one that is older than the agent."""
    outlet.ready()
    connect = _enclosing()
    session = Session(
        connection,
        driver,
        target,
        backend_id,
        connect.pool if connect else None,
        traced=scope.get() is not UNTRACED,
    )
    if connect is not None:
        connect.session = session
        session.muted = True
    return session
