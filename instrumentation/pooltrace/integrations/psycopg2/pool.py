"""psycopg2's simple and threaded pools. Neither queues: a full one refuses at once."""

from _thread import get_ident
from typing import Any

from psycopg2 import pool as library  # type: ignore[import-untyped]

from pooltrace.integrations.common.borrowing import acquiring
from pooltrace.integrations.common.connecting import end_pool_connect
from pooltrace.integrations.common.hooking import Begin, Function, around, patch
from pooltrace.integrations.common.proxies import known_session, unproxied
from pooltrace.integrations.psycopg2.driver import DRIVER, session_of, target_of
from pooltrace.model.connects import Connect, begin_connect
from pooltrace.model.leases import Lease
from pooltrace.model.pools import Limits, Pool, pools, register_once
from pooltrace.model.recalls import recall_all
from pooltrace.model.refusals import Outcome
from pooltrace.model.scopes import scope
from pooltrace.model.sessions import Session, sessions

Release = tuple[Lease, Any, bool]  # With the connection, and whether the caller wants it closed.


def _limits(owner: Any) -> Limits:
    return Limits(len(owner._pool), owner.minconn, owner.minconn, owner.maxconn, 0.0)


def pool_of(owner: Any) -> Pool:
    return pools.get(id(owner)) or register_once(owner, _new_pool)


def _new_pool(owner: Any) -> Pool:
    dsn = owner._args[0] if owner._args else owner._kwargs.get("dsn")
    pool = Pool(owner, None, target_of(dsn, owner._kwargs), _limits)
    pool.nests = False  # Most acquires make no connection, and one that does finds its lease by itself.
    if owner.closed:
        pool.close()
    return pool


def _outcome_of(error: BaseException) -> Outcome:
    if not isinstance(error, library.PoolError):
        return "error"
    return "closed" if "closed" in str(error) else "rejected"


def _unless_repeated(begin: Begin) -> Begin:
    """Asking again with the same key gives the same borrow."""
    return lambda owner, key: begin(owner) if key is None or key not in owner._used else None


def _borrowing(original: Function) -> Any:
    return acquiring(original, pool_of, _session_of, _outcome_of, _unless_repeated)


def _session_of(connection: Any) -> Session:
    return sessions.get(id(connection)) or session_of(unproxied(connection))


def _begin_release(owner: Any, conn: Any, close: Any) -> Release | None:
    if owner.closed or id(conn) not in owner._rused:
        return None
    session = _session_of(conn)
    if session.lease is not None:
        return session.lease.begin_release(conn.get_transaction_status()), conn, close
    pool = pool_of(owner)
    for lease in [each for each in pool.lost.copy() if each.session is session]:
        pool.lost.remove(lease)
    if not conn.closed:  # Borrowed before the agent came.
        session.move_to(pool)
    return None


def _end_release(release: Release, owner: Any, _result: Any, error: BaseException | None) -> None:
    lease, connection, close = release
    lease.end_release(error)
    if connection.closed and lease.session.lease is None:
        lease.session.closed("broken" if error else "invalidated" if close else "overflow")
    if error is not None and id(connection) in owner._rused:  # Its rollback failed, and the slot stays taken.
        lease.pool.lost.append(lease)


def _begin_connect(owner: Any) -> Connect | None:
    pool = pool_of(owner)
    # Of the greenlets on one thread, the first to come has the pool's lock.
    if own := [lease for lease in pool.waiting.copy() if lease.thread == get_ident()]:
        lease = min(own, key=lambda each: each.start)
        lease.token = scope.set(lease)
    return begin_connect(pool.target, DRIVER, pool)


def _end_init(_begun: object, owner: Any, _result: Any, error: BaseException | None) -> None:
    if error is None:
        pool_of(owner)
    elif pool := pools.get(id(owner)):
        pool.close()


def _end_close(pool: Pool, owner: Any, _result: Any, error: BaseException | None) -> None:
    if error is None:
        recall_all(pool)
        for session in filter(None, map(known_session, owner._pool)):
            session.closed("pool_closed")
        pool.close()


def install() -> None:
    base = library.AbstractConnectionPool
    around(base, "__init__", lambda _owner: True, _end_init)
    around(base, "_connect", _begin_connect, end_pool_connect)
    for pool in (library.SimpleConnectionPool, library.ThreadedConnectionPool):
        patch(pool, "getconn", _borrowing)
        around(pool, "putconn", _begin_release, _end_release)
        around(pool, "closeall", pool_of, _end_close)
