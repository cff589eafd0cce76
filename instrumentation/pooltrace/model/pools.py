"""One connection pool: its name, its limits, and who waits for it and holds it."""

import itertools
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pooltrace import settings
from pooltrace.faults import guarded
from pooltrace.model.accounts import Account, account_for
from pooltrace.model.scopes import scope
from pooltrace.model.sites import Site, call_site
from pooltrace.model.targets import Target, exportable
from pooltrace.telemetry import catalogue, names
from pooltrace.telemetry.instance import pipeline as outlet
from pooltrace.telemetry.records import Shape

if TYPE_CHECKING:
    from pooltrace.model.connects import Connect
    from pooltrace.model.errors import Failure
    from pooltrace.model.leases import Lease

_MAX_LEASE_SHAPES = 1024
_MAX_LOST = 1024
_LEASE_SECONDS = (
    names.LEASE_HELD,
    names.LEASE_DATABASE,
    names.LEASE_IDLE_IN_TRANSACTION,
    names.LEASE_IDLE_HELD,
)

_Kind = TypeVar("_Kind", bound="Pool")


class Limits(NamedTuple):
    """All that is read from the pool itself. None means unbounded."""

    idle: int
    min_idle: int
    max_idle: int | None
    max_size: int | None
    timeout: float | None


pools: dict[int, "Pool"] = {}  # By the id of the library's object.
# Each gives the name that a framework has for a library's pool, if the pool is one of its own.
name_finders: set[Callable[[Any], str | None]] = set()
_open_names: dict[str, "Pool"] = {}
_inherited_names: dict[int, tuple["weakref.ref[Any]", str]] = {}
_naming = threading.RLock()


class Pool:
    is_tentative = False  # Whether it may yet prove to be a mere front for another pool.

    def __init__(self, owner: object, name: str | None, target: Target, read_limits: Callable[[Any], Limits]):
        """`owner` is the library's pool, or any object that lives as long and can be weakly referenced."""
        outlet.ready()
        self.target = target
        self.is_closed = False
        self.nests = True  # Whether a connect, a health check or another pool can run inside its acquire.
        self.waiting: set[Lease] = set()
        self.leases: dict[Lease, bool] = {}  # Whether each is overdue.
        self.lost: deque[Lease] = deque(maxlen=_MAX_LOST)  # Collected, and their slots gone with them.
        self.connecting: set[Connect] = set()
        self.last_connect_failure: Failure | None = None  # Cleared by the next success.
        self._read_limits = read_limits
        key = id(owner)
        self._owner = weakref.ref(owner, lambda _: guarded(self._collected, key))
        with _naming:
            self.name = _inherited_name(owner) or _unused_name(name or framework_name(owner), target)
            _open_names[self.name] = self
        self.account = account_for(self.name, pooled=True)
        self.attributes = {names.POOL_NAME: self.name}
        shortest = settings.current.min_span_duration
        wait_time = self.account.series(catalogue.WAIT_TIME)
        self.acquire_shape = Shape("acquire", self.account, self.attributes, wait_time, shortest=shortest)
        self.release_shape = Shape("release", self.account, self.attributes, shortest=shortest)
        self.lease_shapes: dict[Site | None, Shape] = {}
        self.account.target = target
        self.account.pools.add(self)
        pools[key] = self

    def limits(self) -> Limits | None:
        owner = self._owner()
        return None if owner is None or self.is_closed else self._read_limits(owner)

    def lease_shape(self, site: Site | None) -> Shape:
        if site not in self.lease_shapes:
            if len(self.lease_shapes) >= _MAX_LEASE_SHAPES:
                self.lease_shapes.clear()
            self.lease_shapes[site] = Shape(
                "lease",
                self.account,
                {**self.attributes, **(site.attributes if site else {})},
                self.account.series(catalogue.USE_TIME),
                count_key=names.BACKEND_ID,
                seconds_keys=_LEASE_SECONDS,
            )
        return self.lease_shapes[site]

    def close(self) -> None:
        """Frees the name. The gauges go on until the last borrower is done."""
        self.account.limits_at_close = self.limits() or self.account.limits_at_close
        self.is_closed = True
        if _open_names.get(self.name) is self:
            del _open_names[self.name]
        self.leave_if_done()

    def give_way(self) -> None:
        """The pool beneath this one owns the waiting, the leases, the metrics and the name."""
        self.close()
        self.account.pools.discard(self)
        self.account = Account("", pooled=True)

    def leave_if_done(self) -> None:
        if self.is_closed and not self.leases and not self.waiting:
            self.account.pools.discard(self)

    def _collected(self, key: int) -> None:
        if pools.get(key) is self:
            del pools[key]
        self.close()


def register_once(owner: object, make: Callable[[Any], _Kind]) -> _Kind:
    """Several threads can meet a pool that is not known yet."""
    outlet.ready()
    with _naming:
        return pools.get(id(owner)) or make(owner)  # type: ignore[return-value]


def framework_name(owner: object) -> str | None:
    return next(filter(None, (find(owner) for find in name_finders.copy())), None)


def _unused_name(given: str | None, target: Target) -> str:
    name = exportable(given) if given else target.label
    front = _open_names.get(name)
    if front is not None and front.is_tentative and scope.get() in front.connecting:
        front.give_way()  # Its first connect is making the pool that it will borrow from.
    if name in _open_names and (site := call_site()):
        name = f"{name} ({site.label})"
    numbered = (f"{name} #{ordinal}" for ordinal in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each not in _open_names)


def _inherited_name(owner: object) -> str | None:
    reference, name = _inherited_names.pop(id(owner), (lambda: None, ""))
    return name if reference() is owner and name not in _open_names else None


def forget_pools() -> None:
    """The hooks find each pool again when it is next used, and it then gets the name it had."""
    global _naming
    _naming = threading.RLock()
    for key, pool in pools.copy().items():
        _inherited_names[key] = pool._owner, pool.name
        pool.account.pools.discard(pool)
    pools.clear()
    _open_names.clear()
