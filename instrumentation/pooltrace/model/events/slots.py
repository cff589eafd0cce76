"""A framework's pool. It lends slots, which outlive their connections and may be shared by borrowers.

The application decides where its connections come from, so there may be another pool beneath it.
"""

import weakref
from collections.abc import Callable
from typing import Any

from pooltrace.model.activities import BROKEN, IDLE
from pooltrace.model.events.connects import Connect
from pooltrace.model.events.leases import Lease
from pooltrace.model.events.pools import Pool, PoolTable
from pooltrace.model.events.sessions import Session
from pooltrace.model.reducer.leases import Limits
from pooltrace.model.scopes import scope
from pooltrace.model.targets import Target


class SlotPool(Pool):
    def __init__(
        self,
        table: PoolTable,
        owner: object,
        name: str | None,
        target: Target,
        read_limits: Callable[[Any], Limits],
        is_tentative: bool,
    ) -> None:
        """A tentative pool is not shown until its first connect has told that no pool lies beneath."""
        self.is_tentative = is_tentative
        self.has_given_way = False
        self.in_tasks = False
        self.lent: dict[int, Session] = {}  # By slot.
        self._sharers: dict[int, int] = {}  # By slot: its borrowers beside the first.
        self._former_owners: dict[int, weakref.ref[Any]] = {}
        super().__init__(table, owner, name, target, read_limits)

    def show(self) -> None:
        if self.is_tentative and not self.is_closed:
            self.is_tentative = False
            self.journal.add((self.services.reducer.stats.add, self.stats))
            self.journal.add((self.stats.pool_opened, self.state, self.target))

    def give_way(self) -> None:
        """The pool beneath this one owns the waiting, the leases, the metrics and the name."""
        self.has_given_way = self.is_closed = True
        self.table.free_name(self)
        self.journal.add((self.stats.pool_gave_way, self.state))

    def gives_way_to_new_pool(self) -> bool:
        """Its first connect may be making the pool that it will borrow from."""
        connect = scope.get()
        if self.is_tentative and type(connect) is Connect and connect.is_open and connect.pool is self:
            self.give_way()
        return self.has_given_way

    def hand_over(self, successor: object) -> None:
        """The library has replaced its pool. Borrowers still return to the former one."""
        if id(successor) in self.table.by_owner:
            return
        with self.journal.settled():
            is_in_use = bool(self.state.leases or self.state.waiting or self.state.releasing)
        if not (is_in_use or self.is_tentative or self.has_given_way):
            # Most are never used again, and must not take up one of the names until they are collected.
            self.close()
            self.table.keep_name_for(successor, self.name)
        else:
            self._former_owners[id(self.owner())] = self.owner
            self.owner = self.table.follow(successor, self)
            self.table.by_owner[id(successor)] = self

    def owner_collected(self, key: int) -> None:
        if self._former_owners.pop(key, None) is None and not self.has_given_way:
            self.close()

    def lend_again(self, lease: Lease, slot: int, session: Session, returns_too: bool) -> None:
        """The connection handed out has a lease already. A shared one stays one used connection."""
        if self.has_given_way:
            lease.withdraw()
        elif session.lease is not None and session is self.lent.get(slot):
            lease.share(session.lease)
            if returns_too:
                self._sharers[slot] = self._sharers.get(slot, 0) + 1
        else:
            session.lend(lease)
            self.lent[slot] = session

    def is_still_shared(self, slot: int) -> bool:
        """One of the slot's borrowers is done."""
        if slot not in self._sharers:
            return False
        if others := self._sharers.pop(slot) - 1:
            self._sharers[slot] = others
        return True

    def take_back(self, slot: int) -> Session | None:
        """The borrowed session, unless others still use it."""
        if self._sharers and self.is_still_shared(slot):
            return None
        session = self.lent.pop(slot, None)
        return session if session is not None and session.lease is not None else None

    def detach(self, slot: int) -> Session | None:
        """The borrower keeps the connection for good, so from now on it has no pool."""
        if (session := self.take_back(slot)) is not None:
            status = session.status
            session.end_lease(IDLE)
            if not session.is_closed:
                session.status = status
                session.join(None)
        return session

    def discard(self, slot: int, session: Session, reason: str) -> Lease | None:
        """The pool closes a connection. For a borrowed one that is its release, which the caller ends."""
        is_broken = reason == "broken" or session.status == BROKEN
        self._sharers.pop(slot, None)
        lease = (
            session.begin_release(BROKEN if is_broken else IDLE)
            if self.lent.pop(slot, None) is session
            else None
        )
        session.closed("broken" if is_broken else reason)
        return lease
