"""Leases that are held too long or never returned, reported while it lasts."""

from math import inf
from typing import TYPE_CHECKING

from pooltrace import settings
from pooltrace.model import notices
from pooltrace.model.activities import IDLE_HELD, IDLE_IN_TRANSACTION
from pooltrace.model.pools import Pool
from pooltrace.telemetry import catalogue, names
from pooltrace.telemetry.clock import now

if TYPE_CHECKING:
    from pooltrace.model.leases import Lease, Split


def find_overdue(pool: Pool) -> None:
    """Time in the database does not count: a long query is not a leak."""
    threshold = settings.current.leak_threshold
    for lease, overdue in pool.leases.copy().items():
        moment = now()
        if overdue or moment - lease.granted_at <= threshold:
            continue
        _, _, in_transaction, outside = lease.split(moment)
        excess = in_transaction + outside - threshold
        if excess <= 0 or lease.session.activity not in (IDLE_HELD, IDLE_IN_TRANSACTION):
            continue
        moment -= max(0.0, min(excess, moment - lease.session.since))
        split = lease.split(moment)
        if lease in pool.leases:  # Its holder may have returned it just now.
            pool.leases[lease] = True
            pool.account.count(catalogue.LEAKS, "overdue")
            # Its whole length is measured when it comes back.
            lease.report(moment, split, {names.LEASE_LEAK: "overdue"}, series=None)
            _notify(lease, "overdue", f"has been held for {split[0]:.1f} s and is overdue")


def came_back(lease: "Lease", moment: float, split: "Split") -> None:
    lease.place = lease.parent  # The span has ended already; only the measurement is left.
    lease.report(moment, split, {names.LEASE_LEAK: "returned"}, shortest=inf)
    _notify(lease, "returned", f"was overdue, and came back after {split[0]:.1f} s")


def collected(lease: "Lease", moment: float, split: "Split", was_overdue: bool) -> None:
    if not was_overdue:
        lease.report(moment, split, {names.LEASE_LEAK: "collected"}, series=None)
    _notify(lease, "collected", "was garbage-collected without being returned")


def _notify(lease: "Lease", kind: str, what: str) -> None:
    place = notices.place_of(lease.site)
    notices.post(
        (lease.pool.account, kind, place),
        f"a connection of pool {lease.pool.name!r}, borrowed at {place}, {what}",
    )
