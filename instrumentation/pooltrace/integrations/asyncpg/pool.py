"""asyncpg's pool."""

import weakref
from typing import Any

import asyncpg  # type: ignore[import-untyped]

from pooltrace.integrations.asyncpg.connections import DRIVER, new_session, session_of, target_of
from pooltrace.integrations.common.borrowing import acquiring, end_release
from pooltrace.integrations.common.connecting import end_pool_connect
from pooltrace.integrations.common.hooking import around, before, patch
from pooltrace.integrations.common.proxies import known_session, unproxied
from pooltrace.model.activities import HEALTH_CHECK
from pooltrace.model.connects import Connect, begin_connect
from pooltrace.model.leases import Lease, waiting_lease
from pooltrace.model.pools import Limits, Pool, pools
from pooltrace.model.recalls import recall
from pooltrace.model.refusals import Outcome
from pooltrace.model.sessions import Session, sessions

# Of asyncpg's own pools. A connection may also be in one of SQLAlchemy's.
_queues: "weakref.WeakKeyDictionary[Pool, weakref.ref[Any]]" = weakref.WeakKeyDictionary()


def _limits(queue: Any) -> Limits:
    owner = queue._pooltrace_pool
    return Limits(
        owner.get_idle_size(), owner.get_min_size(), owner.get_max_size(), owner.get_max_size(), None
    )


def pool_of(owner: Any) -> Pool | None:
    return pools.get(id(owner._queue)) or _new_pool(owner)


def _new_pool(owner: Any) -> Pool | None:
    # The pool cannot be weakly referenced. Its queue can, and lives as long.
    if owner._queue is None:
        return None
    owner._queue._pooltrace_pool = owner
    dsn = owner._connect_args[0] if owner._connect_args else owner._connect_kwargs.get("dsn")
    pool = Pool(owner._queue, None, target_of(dsn, owner._connect_kwargs), _limits)
    _queues[pool] = weakref.ref(owner._queue)
    if owner._setup:  # Every acquire calls these, so they are left alone until some pool has a `setup`.
        before(asyncpg.pool.PoolConnectionProxy, "__init__", _begin_setup)
        around(asyncpg.pool.PoolConnectionHolder, "acquire", lambda _holder: waiting_lease(), _end_setup)
    if owner._closed:
        pool.close()
    return pool


def _session_behind(proxy: Any) -> Session:
    return sessions.get(id(proxy._con)) or new_session(proxy._con)


def _outcome_of(error: BaseException) -> Outcome:
    if type(error).__name__ == "TimeoutError":
        return "timeout"
    return "closed" if type(error) is asyncpg.InterfaceError and str(error).startswith("pool is") else "error"


def _begin_setup(_proxy: Any, holder: Any, con: Any) -> None:
    if holder._setup and (lease := waiting_lease()) is not None:
        if (session := session_of(con)).pool is None:
            session.move_to(lease.pool)
        lease.begin_check()


def _end_setup(lease: Lease, holder: Any, _proxy: Any, error: BaseException | None) -> None:
    if lease.is_waiting and lease.activity == HEALTH_CHECK:
        lease.end_check(lease.since, known_session(holder._con), error)


def _begin_release(owner: Any, connection: Any) -> Lease | None:
    if type(connection) is not asyncpg.pool.PoolConnectionProxy or connection._con is None:
        return None
    if connection._holder._pool is not owner:
        return None
    session = sessions.get(id(connection._con)) or new_session(connection._con)
    if session.lease is not None:
        return session.lease.begin_release(session.state)
    session.move_to(pool_of(owner))  # Borrowed before the agent came.
    return None


def _begin_connect(owner: Any) -> Connect | None:
    pool = pool_of(owner)
    return None if pool is None else begin_connect(pool.target, DRIVER, pool)


def _closing(connection: Any) -> None:
    """A pool's connection that closes or dies frees its slot at once, without a release."""
    if (session := sessions.get(id(connection))) is None:
        return
    reference = None if session.pool is None else _queues.get(session.pool)
    if reference is None or (queue := reference()) is None:
        session.closed()
    else:
        recall(session, _reason_for_closing(connection, session, queue._pooltrace_pool))


def _reason_for_closing(connection: Any, session: Session, owner: Any) -> str:
    holder, waiter = (
        next((each for each in owner._holders if unproxied(each._con) is connection), None),
        waiting_lease(),
    )
    is_closed = owner._closed or (session.pool is not None and session.pool.is_closed)
    if session.lease is not None:
        return "pool_closed" if is_closed else "broken"
    if is_closed or owner._closing:
        return "pool_closed"
    if holder is None:  # Replaced already, or its `init` failed.
        return "invalidated" if owner._generation else "other"
    if holder._generation != owner._generation:
        return "invalidated"
    if waiter is not None and waiter.activity == HEALTH_CHECK:
        return "unhealthy"
    if connection._proxy is None:
        return "idle" if connection._aborted else "broken"
    used_up = connection._protocol is not None and connection._protocol.queries_count >= holder._max_queries
    return "expired" if used_up else "broken"


def _follow(_begun: object, owner: Any, _result: Any, error: BaseException | None) -> None:
    """After opening or closing. A pool that failed to open is of no further use."""
    if (pool := pool_of(owner)) and (owner._closed or (error is not None and owner._initializing)):
        pool.close()


def _terminating(owner: Any) -> None:
    if owner._initialized and (pool := pool_of(owner)):
        pool.close()


def install() -> None:
    pool = asyncpg.Pool
    patch(pool, "_acquire", lambda original: acquiring(original, pool_of, _session_behind, _outcome_of))
    around(pool, "release", _begin_release, end_release)
    around(pool, "_get_new_connection", _begin_connect, end_pool_connect)
    for method in ("_initialize", "close"):
        around(pool, method, lambda _owner: True, _follow)
    before(pool, "terminate", _terminating)
    before(asyncpg.Connection, "_cleanup", _closing)
