"""Under `pooltrace run`, each process keeps a snapshot of what it has seen in the run's folder."""

import json
import os
import threading
from collections import defaultdict, deque
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pooltrace import faults
from pooltrace.diagnosis.recording.saved import EXHIBITS, SUMS
from pooltrace.diagnosis.totals import PeriodTotals
from pooltrace.diagnosis.watch import Watch
from pooltrace.diagnosis.worst_requests import WorstRequests
from pooltrace.model import loops
from pooltrace.model.accounts import Account, all_accounts
from pooltrace.realtime import time
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.records import Record, Shape

_BATCHES_AT_ONCE = 16
_LOCK_WAIT = 2.0


class Recorder:
    def __init__(self, folder: str, probe: Any) -> None:
        self._process = _process(os.getpid(), folder)
        self._probe = probe

    def read(self, records: list[Record]) -> None:
        process = self._process
        process.batches.append(records)
        process.has_ended = False
        if (len(process.batches) >= _BATCHES_AT_ONCE or not process.watches) and process.lock.acquire(False):
            try:
                process.sum_up()
            finally:
                process.lock.release()

    def save(self, last: bool = False) -> None:
        process = self._process
        process.has_ended |= last
        if process.lock.acquire(timeout=_LOCK_WAIT):
            try:
                process.sum_up()
                process.save(self._probe)
            finally:
                process.lock.release()


class _Process:
    def __init__(self, pid: int, folder: str) -> None:
        self.lock = threading.Lock()
        self.batches: deque[list[Record]] = deque()
        self.has_ended = False  # Whether it has had its last save, and no work since.
        self.watches: dict[Account, Watch] = {}
        self._path = os.path.join(folder, f"{pid}-{time.time_ns()}")
        self._requests = WorstRequests()
        self._exhibits_changed = False
        self._clocks = _clocks()
        self._write(SUMS, {"pools": [], "max_loop_lag": 0.0, "faults": 0, "ended": False})

    def _watch(self, account: Account) -> Watch:
        return self.watches.get(account) or self.watches.setdefault(account, Watch(account))

    def sum_up(self) -> None:
        """Records of one shape are summed together, by built-ins: several times cheaper than one by one."""
        records: list[Record] = []
        for _ in range(len(self.batches)):
            records += self.batches.popleft()
        by_shape: defaultdict[Shape, list[Record]] = defaultdict(list)
        for record in records:
            by_shape[record[0]].append(record)
        suspects: set[int] = set()
        for shape in sorted(by_shape, key=lambda shape: shape.phase != "connect"):
            own = by_shape[shape]
            self._watch(shape.source).ledger.add(shape, own)
            if shape.phase != "release":
                durations = [record[3] - record[2] for record in own]
                suspects.add(own[durations.index(max(durations))][1].trace_id)
        running: set[int] = set()
        for account in all_accounts():
            watch = self._watch(account)
            watch.note_size()
            watch.ledger.timeline.trim()
            running.update(lease.parent.trace_id for lease in watch.holders() + watch.waiters())
            if not account.pooled:
                running.update(session.parent.trace_id for session in account.sessions.copy())
        self._exhibits_changed |= self._requests.add(records, suspects, running)

    def save(self, probe: Any) -> None:
        clocks, moment = _clocks(), now()
        lately, self._clocks = clocks - self._clocks, clocks
        for account, watch in self.watches.items():
            self._exhibits_changed |= watch.look(moment, lately, probe and probe.findings(account))
        pools = [watch.saved(moment) for watch in self.watches.values()]
        lag = loops.findings()["max_lag_seconds"]
        self._write(
            SUMS, {"pools": pools, "max_loop_lag": lag, "faults": faults.count, "ended": self.has_ended}
        )
        if self._exhibits_changed:
            self._exhibits_changed = False
            exhibits = [
                {
                    "name": account.name,
                    "pooled": account.pooled,
                    "timeline": watch.ledger.timeline.worst,
                    "requests": self._requests.saved(account),
                }
                for account, watch in self.watches.items()
            ]
            self._write(EXHIBITS, exhibits)

    def _write(self, suffix: str, content: object) -> None:
        # A process may outlive the run, and with it the folder.
        with suppress(OSError):
            with open(f"{self._path}.new", "w", encoding="ascii") as file:
                file.write(json.dumps(content, separators=(",", ":")))
            os.replace(f"{self._path}.new", self._path + suffix)


# The agent makes a new recorder when it is given other providers, but its counters run on.
_process = lru_cache(maxsize=1)(_Process)


def _clocks() -> PeriodTotals:
    seen = loops.findings()
    return PeriodTotals(
        elapsed=now(),
        cpu=time.process_time(),
        loop_watched=seen["watched_seconds"],
        loop_blocked=seen["blocked_seconds"],
    )
