"""A framework's pool. It lends slots, which outlive their connections and may be shared by borrowers.

The application decides where its connections come from, so there may be another pool beneath it.
"""

import weakref
from collections.abc import Callable
from typing import Any

from pooltrace.model.accounts import accounts
from pooltrace.model.activities import BROKEN, IDLE
from pooltrace.model.leases import Lease
from pooltrace.model.pools import Limits, Pool, pools
from pooltrace.model.sessions import Session
from pooltrace.model.targets import Target


class SlotPool(Pool):
    def __init__(
        self,
        owner: object,
        name: str | None,
        target: Target,
        read_limits: Callable[[Any], Limits],
        tentative: bool,
    ) -> None:
        """A tentative pool is not shown until its first connect has told that no pool lies beneath."""
        known = set(accounts.copy().values())
        super().__init__(owner, name, target, read_limits)
        self.lent: dict[int, Lease] = {}  # By slot.
        self.sharers: dict[Lease, int] = {}  # Borrowers beside the first.
        self.gives_way = False
        self.in_tasks = False
        self._former_owners: dict[int, weakref.ref[Any]] = {}
        self.is_tentative = tentative
        if tentative:
            self.account.pools.discard(self)
            if self.account not in known:
                accounts.pop((self.account.name, True), None)

    def show(self) -> None:
        if self.is_tentative and not self.is_closed:
            self.is_tentative = False
            self.account.pools.add(self)
            accounts.setdefault((self.account.name, True), self.account)

    def give_way(self) -> None:
        self.gives_way = True
        super().give_way()

    def hand_over(self, successor: object) -> None:
        """The library has replaced its pool. Borrowers still return to the former one."""
        key = id(successor)
        if key not in pools:
            self._former_owners[id(self._owner())] = self._owner
            self._owner = weakref.ref(successor, lambda _: self._collected(key))
            pools[key] = self

    def _collected(self, key: int) -> None:
        if self._former_owners.pop(key, None) is None:
            super()._collected(key)
        elif pools.get(key) is self:
            del pools[key]

    def lend_again(self, lease: Lease, slot: int, session: Session, returns_too: bool) -> None:
        """The connection handed out has a lease already. A shared one stays one used connection."""
        holder = session.lease
        if self.gives_way:
            lease.stop_waiting()
        elif holder is not None and holder is self.lent.get(slot):
            parent = lease.parent if lease.parent.trace_id else holder.parent
            lease.report_acquire(self.acquire_shape, parent, lease.stop_waiting())
            if returns_too:
                self.sharers[holder] = self.sharers.get(holder, 0) + 1
        else:
            lease.granted(session)
            self.lent[slot] = lease

    def is_still_shared(self, slot: int) -> bool:
        """One of the slot's borrowers is done."""
        lease = self.lent.get(slot)
        if lease is None or lease not in self.sharers:
            return False
        if others := self.sharers.pop(lease) - 1:
            self.sharers[lease] = others
        return True

    def take_back(self, slot: int) -> Lease | None:
        if self.sharers and self.is_still_shared(slot):
            return None
        lease = self.lent.pop(slot, None)
        return lease if lease is not None and lease.session.lease is lease else None

    def detach(self, slot: int) -> Session | None:
        """The borrower keeps the connection for good, so from now on it has no pool."""
        lease = self.take_back(slot)
        if lease is None:
            return None
        session = lease.session
        state, since = session.state, session.transaction_since
        lease.end(IDLE)
        if not session.is_closed:
            session.state, session.transaction_since = state, since
            session.move_to(None)
        return session

    def unborrowed(self) -> int:
        """Open connections that nobody holds, for a pool that cannot say."""
        return sum(each.pool is self and each.lease is None for each in self.account.sessions.copy())

    def discard(self, slot: int, session: Session, reason: str) -> Lease | None:
        """The pool closes a connection. For a borrowed one that is its release, which the caller ends."""
        broken = reason == "broken" or session.state == BROKEN
        lease = self.lent.pop(slot, None)
        if lease is not None and lease is session.lease:
            self.sharers.pop(lease, None)
            lease.begin_release(BROKEN if broken else IDLE)
        else:
            lease = None
        session.closed("broken" if broken else reason)
        return lease
