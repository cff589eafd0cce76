"""SQLAlchemy's pools, sync and async. The driver beneath reports the SQL."""

import sys
import time
import traceback
from contextvars import ContextVar
from typing import Any

from sqlalchemy import exc
from sqlalchemy.engine import URL, Engine
from sqlalchemy.engine.default import DefaultDialect
from sqlalchemy.event.attr import _CompoundListener
from sqlalchemy.pool import NullPool, QueuePool, SingletonThreadPool, StaticPool, base

import pooltrace_startup
from pooltrace.integrations.common import any_driver
from pooltrace.integrations.common.borrowing import acquire_failed, end_release, note_task
from pooltrace.integrations.sqlalchemy import dialects
from pooltrace.integrations.sqlalchemy.hooking import around
from pooltrace.model.activities import CONNECT, HEALTH_CHECK
from pooltrace.model.chores import Chore, begin_chore
from pooltrace.model.connects import Connect, begin_connect
from pooltrace.model.errors import type_name
from pooltrace.model.leases import Lease, waiting_lease
from pooltrace.model.pools import Limits, Pool, pools, register_once
from pooltrace.model.sessions import Session, postponed, sessions
from pooltrace.model.sites import call_site
from pooltrace.model.slots import SlotPool
from pooltrace.model.targets import Target

_OFFICIAL = "opentelemetry.instrumentation.sqlalchemy.engine"

_pools: dict[int, SlotPool] = pools  # type: ignore[assignment]  # Those under the id of a SQLAlchemy pool.
_disposing: ContextVar[bool] = ContextVar("pooltrace_sqlalchemy_disposing", default=False)


def _limits(owner: Any) -> Limits:
    if isinstance(owner, QueuePool):
        queue = vars(owner._pool)  # The asyncio queue is made by the first look at it.
        records = queue["_queue"]._queue if "_queue" in queue else queue.get("queue", ())
        # `checkedin` also counts slots whose connection was invalidated.
        idle = sum(record.dbapi_connection is not None for record in tuple(records))
        if owner._max_overflow < 0:
            return Limits(idle, 0, owner.size() or None, None, None)
        return Limits(idle, 0, owner.size(), owner.size() + owner._max_overflow, owner.timeout())
    size = 1 if isinstance(owner, StaticPool) else None
    idle = _pools[id(owner)].unborrowed() if id(owner) in _pools else 0
    return Limits(idle, 0, 0 if isinstance(owner, NullPool) else size, size, None)


def _target_of(owner: Any, url: Any) -> Target:
    vendor = owner._dialect.name if issubclass(type(owner._dialect), DefaultDialect) else "other_sql"
    if not isinstance(url, URL):
        return Target(vendor)
    socket, host, port = (url.normalized_query.get(key, [None])[0] for key in ("unix_socket", "host", "port"))
    return any_driver.target_of(
        vendor, socket or url.host or host, url.port or port, url.database, url.username
    )


def _makes_own_connections(owner: Any) -> bool:
    return getattr(owner._creator, "__module__", None) == "sqlalchemy.engine.create"


def _new_pool(owner: Any, engine: Any) -> SlotPool:
    name = owner._orig_logging_name or getattr(engine, "logging_name", None)
    target = _target_of(owner, getattr(engine, "url", None))
    pool = SlotPool(owner, name, target, _limits, tentative=not _makes_own_connections(owner))
    pool.in_tasks = owner._dialect.is_async is True
    if _OFFICIAL in sys.modules:
        dialects.watch_statements(owner._dialect)
    return pool


def _met_in_use(owner: Any) -> SlotPool:
    """A pool does not know its engine, which has the URL and is usually the caller."""
    callers = (
        frame
        for frame, _ in traceback.walk_stack(sys._getframe())
        if frame.f_code.co_name == "raw_connection"
    )
    engine = next((frame.f_locals.get("self") for frame in callers), None)
    return _new_pool(owner, engine if isinstance(engine, Engine) and engine.pool is owner else None)


def _engine_made(_begun: object, engine: Any, _result: Any, error: BaseException | None) -> None:
    owner = engine.pool if error is None else None
    # A pool over the application's own function may prove to be a mere front, which takes no name.
    if issubclass(type(owner), base.Pool) and id(owner) not in pools and _makes_own_connections(owner):
        register_once(owner, lambda _: _new_pool(owner, engine))


def _begin_dispose(engine: Any) -> Any:
    _engine_made(None, engine, None, None)
    return _pools.get(id(engine.pool)), engine.pool  # Kept alive, or its end would close ours.


def _end_dispose(begun: Any, engine: Any, _result: Any, _error: BaseException | None) -> None:
    if begun[0] is not None:
        begun[0].hand_over(engine.pool)


def _begin_acquire(owner: Any) -> Lease | None:
    pool = _pools.get(id(owner)) or register_once(owner, _met_in_use)
    if pool.gives_way:
        return None
    lease = Lease(pool, call_site(3))
    if pool.in_tasks:
        note_task(lease)
    return lease


def _end_acquire(lease: Any, owner: Any, proxy: Any, error: BaseException | None) -> None:
    pool: SlotPool = lease.pool
    try:
        if error is not None:
            _acquire_failed(lease, pool, error)
            return
        connection, record = proxy.dbapi_connection, proxy._connection_record
        session = sessions.get(id(getattr(connection, "_connection", None) if pool.in_tasks else connection))
        if session is None or session.pool is not pool:
            session = _adopted(pool, owner, record)
        if session.lease is None:
            lease.granted(session)
            pool.lent[id(record)] = lease
        else:
            pool.lend_again(lease, id(record), session, returns_too=proxy._counter == 1)
    except BaseException:
        pool.waiting.discard(lease)  # A fault of ours must not leave a waiter on the gauge.
        raise


def _adopted(pool: SlotPool, owner: Any, record: Any) -> Session:
    session = any_driver.session_of(record, record.dbapi_connection, pool.target)
    if session.pool is not pool:
        if session.lease is None:
            pool.show()
        elif pool.is_tentative:
            pool.give_way()
        _watch_if_unhooked(owner, record)
    return session


def _watch_if_unhooked(owner: Any, record: Any) -> None:
    if id(record) in sessions:
        dialects.watch_everything(owner._dialect)


def _acquire_failed(lease: Lease, pool: SlotPool, error: BaseException) -> None:
    if pool.gives_way:
        lease.stop_waiting()
        return
    pool.show()
    acquire_failed(lease, error, lambda error: "timeout" if isinstance(error, exc.TimeoutError) else "error")


def _begin_release(_connection: Any, connection_record: Any, pool: Any, fairy: Any) -> Lease | None:
    ours = _pools.get(id(pool))
    if ours is None:
        return None
    if fairy is None:
        _proxy_collected(ours, connection_record)
        return None
    lease = ours.take_back(id(connection_record))
    if lease is not None:
        return lease.begin_release(lease.session.state)
    if connection_record is not None and not ours.gives_way:
        _adopt_unborrowed(ours, connection_record.dbapi_connection)  # Borrowed before the agent came.
    return None


def _adopt_unborrowed(pool: Pool, connection: Any) -> Session | None:
    """From now on, SQL on it is the pool's housekeeping."""
    session = any_driver.hooked_session(connection)
    if session is not None and session.pool is None and not session.is_closed:
        session.move_to(pool)
    return session


def _proxy_collected(pool: SlotPool, record: Any) -> None:
    """Inside the garbage collector, or at exit. SQLAlchemy frees the slot, and drops an async connection."""
    if pool.is_still_shared(id(record)) or (record.fairy_ref and record.fairy_ref() is not None):
        return
    if lease := pool.take_back(id(record)):
        lease.abandon(slot_lost=False)
        if pool.in_tasks:
            postponed.append(lambda: lease.session.closed("other"))
            sessions.pop(id(record), None)


def _detaching(proxy: Any) -> None:
    pool, record = _pools.get(id(proxy._pool)), proxy._connection_record
    if pool is not None and pool.detach(id(record)) and id(record) in sessions:
        any_driver.forget(record)
        any_driver.session_of(proxy, proxy.dbapi_connection, pool.target)


def _begin_connect(record: Any) -> Connect | None:
    pool = _pools.get(id(record._ConnectionRecord__pool))
    return None if pool is None or pool.gives_way else begin_connect(pool.target, None, pool)


def _end_connect(connect: Any, record: Any, _result: Any, error: BaseException | None) -> None:
    if any_driver.end_connect(connect, record, record.dbapi_connection, error):
        connect.pool.show()
        _watch_if_unhooked(record._ConnectionRecord__pool, record)
    else:
        connect.pool.give_way()


def _begin_set_up(_listeners: Any, args: tuple[Any, ...]) -> Chore | None:
    """Over another pool, the `connect` event gets a connection that is already the application's."""
    return begin_chore(any_driver.known_session(None, args[0]), CONNECT) if args else None


def _begin_ping(_dialect: Any, dbapi_connection: Any) -> Any:
    lease = waiting_lease()
    if lease is None:  # Over another pool, the connection is the application's already.
        return begin_chore(any_driver.hooked_session(dbapi_connection), HEALTH_CHECK)
    return lease, lease.begin_check(), _adopt_unborrowed(lease.pool, dbapi_connection)


def _end_ping(begun: Any, _dialect: Any, is_alive: Any, error: BaseException | None) -> None:
    if error is None and not is_alive:
        error = exc.InvalidatePoolError()  # What the pool raises to itself next.
    if isinstance(begun, Chore):
        begun.end(type_name(error) if error else None)
    else:
        begun[0].end_check(begun[1], begun[2], error)


def _discard(record: Any, reason: str) -> Lease | None:
    pool = _pools.get(id(record._ConnectionRecord__pool))
    session = any_driver.known_session(record, record.dbapi_connection)
    if session is None or pool is None or pool.gives_way:
        return None
    lease = pool.discard(id(record), session, reason)
    any_driver.forget(record)
    return lease


def _begin_invalidate(record: Any, e: Any, soft: bool) -> Lease | None:
    if soft or record.dbapi_connection is None:
        return None
    if (lease := waiting_lease()) is not None and lease.failed_checks:
        return _discard(record, "unhealthy")
    return _discard(record, "broken" if isinstance(e, Exception) else "invalidated")


def _begin_close(record: Any, terminate: bool) -> Lease | None:
    if not terminate:
        return _discard(record, "pool_closed" if _disposing.get() else "overflow")
    recycle = record._ConnectionRecord__pool._recycle
    expired = recycle > -1 and time.time() - record.starttime > recycle
    return _discard(record, "expired" if expired else "invalidated")


def _official_imported(_module: str) -> None:
    for pool in pools.copy().values():
        owner: Any = pool._owner()
        if isinstance(pool, SlotPool) and owner is not None:
            dialects.watch_statements(owner._dialect)


def install() -> None:
    around(Engine, "__init__", lambda _engine: True, _engine_made)
    around(Engine, "dispose", _begin_dispose, _end_dispose)
    for pool in (base.Pool, SingletonThreadPool):
        around(pool, "connect", _begin_acquire, _end_acquire)
    for keeper in (QueuePool, StaticPool, SingletonThreadPool):
        around(
            keeper, "dispose", lambda _owner: _disposing.set(True), lambda token, *_: _disposing.reset(token)
        )
    around(base, "_finalize_fairy", _begin_release, end_release)
    around(base._ConnectionFairy, "detach", _detaching, lambda *_: None)
    around(base._ConnectionRecord, "_ConnectionRecord__connect", _begin_connect, _end_connect)
    around(base._ConnectionRecord, "_ConnectionRecord__close", _begin_close, end_release)
    around(base._ConnectionRecord, "invalidate", _begin_invalidate, end_release)
    around(_CompoundListener, "_exec_w_sync_on_first_run", _begin_set_up, lambda timing, *_: timing.end())
    around(DefaultDialect, "_do_ping_w_event", _begin_ping, _end_ping)
    pooltrace_startup.when_imported(_OFFICIAL, _official_imported)
