"""psycopg_pool: its queueing and null pools, sync and async."""

import re
import time
from contextvars import ContextVar
from functools import partial
from typing import Any

import psycopg_pool
from psycopg_pool.base import BasePool

from pooltrace.hooks.borrowing import acquiring, releasing
from pooltrace.hooks.patching import argument, around, patch
from pooltrace.hooks.psycopg import DRIVER, session_of, target_of
from pooltrace.model.activities import ACTIVE, BROKEN, IDLE
from pooltrace.model.connects import Connect, begin_connect
from pooltrace.model.leases import Lease, check_failed, waiting_lease
from pooltrace.model.pools import Limits, Pool, pools
from pooltrace.model.refusals import Outcome
from pooltrace.model.sessions import sessions

_OUTCOMES: dict[type, Outcome] = {
    psycopg_pool.PoolTimeout: "timeout",
    psycopg_pool.TooManyRequests: "rejected",
    psycopg_pool.PoolClosed: "closed",
}
_NULL_POOLS = (psycopg_pool.NullConnectionPool, psycopg_pool.AsyncNullConnectionPool)

_chore: ContextVar[str | None] = ContextVar("pooltrace_psycopg_pool_chore", default=None)


def _limits(owner: Any) -> Limits:
    stats = owner.get_stats()
    max_size = stats["pool_max"] or None
    max_idle = 0 if isinstance(owner, _NULL_POOLS) else max_size
    return Limits(stats["pool_available"], stats["pool_min"], max_idle, max_size, owner.timeout)


def pool_of(owner: Any) -> Pool:
    return pools.get(id(owner)) or _new_pool(owner)


def _new_pool(owner: Any) -> Pool:
    name = None if re.fullmatch(r"pool-\d+", str(owner.name)) else owner.name
    # Either may be a callback of the application's, which is not ours to call.
    target = target_of(owner.conninfo, owner.kwargs if isinstance(owner.kwargs, dict) else {})
    pool = Pool(owner, name, target, _limits)
    if owner.closed and owner._opened:
        pool.close()
    return pool


def _outcome_of(error: BaseException) -> Outcome:
    return _OUTCOMES.get(type(error), "error")


def _lease_of(owner: Any, args: Any, kwargs: Any) -> tuple[Lease | None, int]:
    connection = args[0] if args else kwargs.get("conn")
    session = sessions.get(id(connection))
    # The pool refuses a connection that is not its own.
    if session is None or connection._pool is not owner:
        return None, IDLE
    if session.lease is None:  # Borrowed before the agent came.
        session.move_to(pool_of(owner))
    return session.lease, connection.pgconn.transaction_status


def _begin_connect(owner: Any, _args: Any, _kwargs: Any) -> Connect | None:
    pool = pool_of(owner)
    return begin_connect(pool.target, DRIVER, pool)


def _begin_check(owner: Any, args: Any, kwargs: Any) -> Any:
    if not owner._check or (lease := waiting_lease()) is None:
        return None
    connection = argument(args, kwargs, 0, "conn")
    if (session := session_of(connection)).pool is None:
        session.move_to(lease.pool)
    return lease, connection, lease.begin_check()


def _end_check(begun: Any, _owner: Any, _result: Any, error: BaseException | None) -> None:
    lease, connection, start = begun
    lease.end_check(start, session := session_of(connection), error)
    if connection.pgconn.transaction_status == BROKEN:
        session.closed("broken")


def _begin_discard(owner: Any, args: Any, kwargs: Any) -> None:
    connection = argument(args, kwargs, 0, "conn")
    session = sessions.get(id(connection))
    if session is None or session.pool is None:
        return
    state, chore = connection.pgconn.transaction_status, _chore.get()
    expired = getattr(connection, "_expire_at", 0) <= time.monotonic()
    if owner.closed:
        reason = "pool_closed"
    elif isinstance(owner, _NULL_POOLS):
        reason = "overflow"
    elif chore == "check" and not expired:
        check_failed(session.pool, session)
        reason = "unhealthy"
    elif chore in ("idle", "invalidated"):
        reason = chore
    elif state != IDLE:
        reason = "dirty" if state == ACTIVE else "broken"
    else:
        reason = "expired" if expired else "other"
    session.closed(reason)


def _created(_begun: object, owner: Any, _result: Any, error: BaseException | None) -> None:
    if error is None:
        pool_of(owner)


def install() -> None:
    around(BasePool, "__init__", lambda *_: True, _created)
    for pool in (psycopg_pool.ConnectionPool, psycopg_pool.AsyncConnectionPool):
        patch(
            pool,
            "getconn",
            partial(acquiring, pool_of=pool_of, session_of=session_of, outcome_of=_outcome_of),
        )
        patch(pool, "putconn", partial(releasing, lease_of=_lease_of))
        around(pool, "_connect", _begin_connect, lambda connect, _, __, error: connect.end(error))
        around(pool, "_check_connection", _begin_check, _end_check)
        around(pool, "_close_connection", _begin_discard, lambda *_: None)
        around(pool, "close", lambda owner, *_: pools.get(id(owner)), lambda closed, *_: closed.close())
        for method, chore in (("check", "check"), ("_shrink_pool", "idle"), ("drain", "invalidated")):
            around(
                pool,
                method,
                partial(_begin_chore, chore),
                lambda token, *_: _chore.reset(token),
                optional=True,
            )


def _begin_chore(chore: str, *_: Any) -> object:
    return _chore.set(chore)
