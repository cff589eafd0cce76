"""Who held each connection while others waited, kept for a pool's worst few seconds."""

from collections import deque
from itertools import islice
from math import inf
from operator import attrgetter
from typing import Any

from pooltrace.diagnosis.recording.saved import SavedTimeline
from pooltrace.diagnosis.report_format import Hold, Wait
from pooltrace.model.reducer.leases import REAL_WAIT, PoolState
from pooltrace.telemetry import names
from pooltrace.telemetry.clock import wall_ns
from pooltrace.telemetry.records import Attributes, Record

_SECONDS = 3.0
_MOST_BARS = 600
_CLEARLY_WORSE = 1.1


class Timeline:
    def __init__(self) -> None:
        self.worst: SavedTimeline | None = None
        self._leases: list[Record] = []
        self._waits: list[Record] = []
        self._whole_since = -inf  # Nothing that ended after this has been dropped.
        self._recent: deque[tuple[float, float]] = deque()

    def add_leases(self, records: list[Record]) -> None:
        self._leases += records

    def add_waits(self, records: list[Record]) -> None:
        self._waits += records

    def trim(self) -> None:
        for records in (self._leases, self._waits):
            if len(records) > _MOST_BARS:
                records.sort(key=attrgetter("end"))
                self._whole_since = max(self._whole_since, records[-_MOST_BARS - 1].end)
                del records[:-_MOST_BARS]

    def consider(self, moment: float, badness: float, pools: list[PoolState]) -> bool:
        """Take a new picture if the last seconds were the worst so far, and say so."""
        self._recent.append((moment, badness))
        while self._recent[0][0] < moment - _SECONDS:
            self._recent.popleft()
        badness = sum(each for _, each in self._recent)
        if badness <= _CLEARLY_WORSE * (self.worst["badness"] if self.worst else 0.0):
            return False
        since = max(self._whole_since, moment - _SECONDS)
        holds, waits = self._holds(since, moment, pools), self._waiters(since, moment, pools)
        bars: list[Hold | Wait] = [*holds, *waits]
        if not bars:
            return False
        since = max(since, min(bar["start"] for bar in bars))
        for bar in bars:
            bar["start"], bar["seconds"] = round(bar["start"] - since, 6), round(bar["seconds"], 6)
        self.worst = {
            "badness": badness,
            "start": wall_ns(since) / 1e9,
            "seconds": max(bar["start"] + bar["seconds"] for bar in bars),
            "holds": holds,
            "waits": waits,
        }
        return True

    def _holds(self, since: float, moment: float, pools: list[PoolState]) -> list[Hold]:
        holds = []
        for record in self._leases:
            if record.end > since and record.seconds:
                attributes = record.template.attributes
                outcome = attributes.get(names.LEASE_LEAK, "returned")
                holds.append(_hold(attributes, record.number, record.end, record.seconds, outcome))
        for pool in pools:
            for outcome, leases in (("open", pool.leases), ("lost", pool.lost)):
                for lease in islice(leases, _MOST_BARS):
                    site = lease.site.attributes if lease.site else {}
                    seconds = (
                        lease.held_until(moment) if outcome == "open" else (moment - lease.granted_at, 0.0)
                    )
                    holds.append(_hold(site, lease.session.backend_id, moment, seconds, outcome))
        return holds

    def _waiters(self, since: float, moment: float, pools: list[PoolState]) -> list[Wait]:
        ended = [
            Wait(
                start=record.start,
                seconds=record.duration,
                outcome="failed" if record.template.failed else "served",
            )
            for record in self._waits
            if record.end > since
        ]
        waiting = [lease for pool in pools for lease in pool.waiting if moment - lease.start >= REAL_WAIT]
        return ended + [
            Wait(start=lease.start, seconds=moment - lease.start, outcome="open")
            for lease in waiting[:_MOST_BARS]
        ]


def place_of(attributes: Attributes) -> str:
    if names.CODE_FILE not in attributes:
        return "unknown"
    return f"{attributes[names.CODE_FILE]}:{attributes[names.CODE_LINE]}"


def _hold(
    site: Attributes, backend: int | None, end: float, seconds: tuple[float, ...], outcome: Any
) -> Hold:
    held, database, *_ = seconds
    return Hold(
        backend_id=backend,
        site=place_of(site),
        start=end - held,
        seconds=held,
        database_seconds=round(database, 6),
        outcome=outcome,
    )
