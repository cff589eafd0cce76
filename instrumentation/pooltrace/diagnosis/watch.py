"""Looks at one pool twice a second, and keeps the troubled moments apart from the rest of the run."""

from collections import deque
from dataclasses import replace
from typing import Any

from pooltrace import settings
from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.causes.rules import judge
from pooltrace.diagnosis.history import PoolFacts
from pooltrace.diagnosis.ledger import Ledger, site_key, statement_key
from pooltrace.diagnosis.totals import PeriodTotals
from pooltrace.model.accounts import Account
from pooltrace.model.activities import (
    ACTIVITIES,
    COMMIT,
    EXECUTE,
    IDLE_HELD,
    IDLE_IN_TRANSACTION,
    UNCOUNTED,
)
from pooltrace.model.leases import Lease
from pooltrace.model.pools import Limits, Pool
from pooltrace.telemetry import catalogue
from pooltrace.telemetry.clock import wall_ns

# Troubled moments are summed in periods of the wall clock, which all processes share.
PERIOD = 10
_MOST_PERIODS = 60
_MOST_OPEN = 500
_IN_USE_FOR = 2.0  # After a pool's last use. Until then, the process's clock and event loop concern it.
_COUNTED = (
    catalogue.ACQUIRE_FAILURES,
    catalogue.ERRORS,
    catalogue.LEAKS,
    catalogue.DESTROYED,
    catalogue.DIRTY_RETURNS,
)


class Watch:
    def __init__(self, account: Account) -> None:
        self.account = account
        self.ledger = Ledger()
        self._limits: Limits | None = None
        self._most_open = self._most_used = self._most_waiting = self._lost = 0
        self._server: dict[str, Any] | None = None
        self._before = PeriodTotals()
        self._open: dict[Lease, dict[str, Any]] = {}
        self._cut_off: deque[dict[str, Any]] = deque(maxlen=_MOST_OPEN)
        self._troubled: dict[int, tuple[float, float, float, PeriodTotals]] = {}  # Weight, start, end, sums.

    def holders(self) -> list[Lease]:
        return [lease for pool in self.account.pools.copy() for lease in pool.leases.copy()]

    def waiters(self) -> list[Lease]:
        return [lease for pool in self.account.pools.copy() for lease in pool.waiting.copy()]

    def note_size(self) -> None:
        self._limits = self.account.limits_at_close or self._limits
        for pool in self.account.pools.copy():
            self._limits = pool.limits() or self._limits
            self._lost = max(self._lost, len(pool.lost))
        self._most_open = max(self._most_open, len(self.account.sessions))

    def look(self, moment: float, process: PeriodTotals, server: dict[str, Any] | None) -> bool:
        """`process` is what the whole process did since the last look. Says whether the timeline changed."""
        ledger, tally = self.ledger, self.ledger.tally
        self._read_account()
        if server:
            self._server = server
            tally.probed, tally.probed_lock_wait = server["sampled_seconds"], server["lock_wait_seconds"]
        if self._is_in_use():
            ledger.first, ledger.last = min(ledger.first, moment), moment
        if moment - ledger.last > _IN_USE_FOR + process.elapsed:
            return False
        for pool in self.account.pools.copy():
            if self._is_unreachable(pool, moment):
                tally.waiting_while_unreachable += len(pool.waiting) * process.elapsed
        # Time before the pool's first use would dilute its rates.
        in_use = min(process.elapsed, max(0.0, moment - ledger.first))
        process = replace(process, elapsed=in_use, cpu=process.cpu * in_use / (process.elapsed or 1))
        tally = ledger.tally = tally + process
        lately, self._before = tally - self._before, replace(tally)
        if finding := judge(lately, PoolFacts(self.account.pooled), at_any_size=True):
            self._keep(wall_ns(moment) / 1e9, finding.harm + finding.failures, lately)
        badness = lately.waiting_for_returns + lately.timeouts + lately.held / 1000
        return ledger.timeline.consider(moment, badness, list(self.account.pools.copy()))

    def _is_in_use(self) -> bool:
        busy = any(session.activity != UNCOUNTED for session in self.account.sessions.copy())
        return busy or bool(self.account.in_progress or self.waiters())

    def _read_account(self) -> None:
        account, tally = self.account, self.ledger.tally
        self.note_size()
        vars(tally).update(zip(ACTIVITIES, account.seconds_so_far(), strict=True))
        counts = account.counts.copy()
        tally.timeouts = counts[catalogue.TIMEOUTS.name, ""]
        tally.failed_checks = counts[catalogue.VALIDATION_FAILURES.name, ""]
        tally.refused_unreachable = counts[catalogue.ACQUIRE_FAILURES.name, "cannot_connect"]
        tally.refused_unhealthy = counts[catalogue.ACQUIRE_FAILURES.name, "unhealthy"]
        tally.refused_leaked = counts[catalogue.ACQUIRE_FAILURES.name, "leaked"]
        _, used, waiting = account.peaks[-1] if account.peaks else (0, 0, 0)
        used = max(used, account.used_peak)
        self._most_used = max(self._most_used, used)
        self._most_waiting = max(self._most_waiting, waiting, account.pending_peak, len(self.waiters()))
        size = self._limits.max_size if self._limits else used
        if account.pooled and size is not None and used + self._lost >= size:
            tally.times_full += 1
        needed = max(self._most_open, self._most_used, self._limits.min_idle if self._limits else 1)
        tally.reconnects = max(tally.reconnects, tally.connects - needed)

    def _is_unreachable(self, pool: Pool, moment: float) -> bool:
        size = self._limits and self._limits.max_size
        if size and len(pool.leases) + len(pool.lost) >= size:
            return False
        hung = any(moment - connect.since >= limit.SLOW_CONNECT for connect in pool.connecting.copy())
        return hung or pool.last_connect_failure is not None

    def _keep(self, time: float, weight: float, lately: PeriodTotals) -> None:
        period = int(time // PERIOD)
        earlier, start, _, sums = self._troubled.get(
            period, (0.0, time - lately.elapsed, time, PeriodTotals())
        )
        self._troubled[period] = earlier + weight, start, time, sums + lately
        if len(self._troubled) > _MOST_PERIODS:
            del self._troubled[min(self._troubled.keys() - {period}, key=lambda key: self._troubled[key][0])]

    def saved(self, moment: float) -> dict[str, Any]:
        account, ledger, limits = self.account, self.ledger, self._limits
        counts = account.counts.copy()
        too_long = max(limit.ABANDONED, limit.ABANDONED_HOLDS * ledger.histograms["hold"].percentile(99))
        oldest = sorted(self.holders(), key=lambda lease: lease.granted_at)[:_MOST_OPEN]
        before, self._open = self._open, {lease: _open_lease(lease, moment, too_long) for lease in oldest}
        # Terminating a pool ends its leases, but that is not giving them back.
        ended = (before.keys() - self._open.keys()) & set(account.recalled.copy())
        self._cut_off += [before[lease] for lease in ended if before[lease]["abandoned"]]
        return {
            "name": account.name,
            "pooled": account.pooled,
            "limits": limits and {"max_size": limits.max_size, "acquire_timeout_seconds": limits.timeout},
            "active": [wall_ns(ledger.first) / 1e9, wall_ns(ledger.last) / 1e9]
            if ledger.last >= ledger.first
            else None,
            "most_used": self._most_used,
            "most_waiting": self._most_waiting,
            "lost_slots": self._lost,
            "tally": ledger.tally.nonzero(),
            "troubled": [
                [key, start, end, sums.nonzero()] for key, (_, start, end, sums) in self._troubled.items()
            ],
            "counts": {
                metric.name: {
                    value: count for (name, value), count in counts.items() if name == metric.name and count
                }
                for metric in _COUNTED
            },
            "open": list(self._open.values()),
            "cut_off": list(self._cut_off),
            "running": [
                [*statement_key(statement.shape), moment - session.since]
                for session in account.sessions.copy()
                if (statement := session.last_statement)
                and session.activity in (EXECUTE, COMMIT)
                and moment - session.since >= limit.SLOW_STATEMENT
            ],
            "server": self._server,
            **ledger.saved(),
        }


def _open_lease(lease: Lease, moment: float, too_long: float) -> dict[str, Any]:
    session = lease.session
    held, database, _, _ = lease.split(moment)
    resting = session.activity in (IDLE_HELD, IDLE_IN_TRANSACTION)
    idle_for = max(0.0, moment - session.since) if resting else 0.0
    return {
        "site": site_key(lease.site.attributes if lease.site else {}),
        "held": max(0.0, held),
        "idle": max(0.0, held - database),
        "idle_for": idle_for,
        "abandoned": idle_for >= min(too_long, settings.current.leak_threshold),
        "overdue": idle_for >= settings.current.leak_threshold,
        "reported": lease.pool.leases.get(lease, False),
    }
