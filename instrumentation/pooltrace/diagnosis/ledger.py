"""What one process has seen of one pool, summed from its records, in bounded memory."""

import heapq
from bisect import bisect_left
from collections import Counter, deque
from math import inf
from typing import Any

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.histogram import Histogram
from pooltrace.diagnosis.recording.saved import Key, Usage
from pooltrace.diagnosis.timeline import REAL_WAIT, Timeline, place_of
from pooltrace.diagnosis.totals import PeriodTotals
from pooltrace.telemetry import names
from pooltrace.telemetry.records import Attributes, Record, Shape

_MOST_KEPT = 500  # Call sites, or statements.
_MOST_SAVED = 50
_LONGEST_TEXT = 300
_LOCK_ERRORS = ("db_lock_timeout", "deadlock")


def site_key(attributes: Attributes) -> Key:
    return place_of(attributes), str(attributes.get(names.CODE_FUNCTION, ""))


def statement_key(shape: Shape) -> Key:
    return shape.name, str(shape.attributes.get(names.QUERY_TEXT, ""))[:_LONGEST_TEXT]


class Ledger:
    def __init__(self) -> None:
        self.tally = PeriodTotals()
        self.histograms = {name: Histogram() for name in ("queue", "wait", "hold", "statement", "connect")}
        self.sites: dict[Key, Usage] = {}
        self.statements: dict[Key, Usage] = {}
        self.connect_errors: Counter[str] = Counter()
        self.timeline = Timeline()
        self.first, self.last = inf, -inf
        self._connecting: deque[tuple[float, float]] = deque(maxlen=64)  # Disjoint and in order.

    def add(self, shape: Shape, records: list[Record]) -> None:
        """All of one shape, in the order they ended. Connects come before the acquires they served."""
        self.first, self.last = min(self.first, records[0][2]), max(self.last, records[-1][3])
        if shape.phase == "lease":
            self._add_leases(shape, records)
        elif shape.phase == "read":
            self._add_reads(records)
        elif shape.phase not in ("release", "health_check"):
            durations = sorted([record[3] - record[2] for record in records])
            if shape.phase == "acquire":
                self._add_acquires(records, durations)
            elif shape.phase == "connect":
                self._add_connects(shape, records, durations)
            elif shape.phase == "queue":
                self.histograms["queue"].add(durations)
            else:
                overlap = names.PIPELINED in shape.attributes
                self._add_statements(shape, _without_overlap(records) if overlap else durations)

    def _add_leases(self, shape: Shape, records: list[Record]) -> None:
        usage = _entry(self.sites, site_key(shape.attributes))
        leak = shape.attributes.get(names.LEASE_LEAK)
        if leak in ("overdue", "held_at_exit"):
            usage.unreturned += len(records)
            return
        splits = [record[6] for record in records if record[6]]
        held = sorted([split[0] for split in splits])
        idle = sum(held) - sum([split[1] for split in splits])
        usage.add(Usage(len(held), sum(held), held[-1], idle))
        self.timeline.add_leases(records)
        if leak == "collected":
            usage.collected += len(records)
            self.tally.collected_idle += idle
            return
        if leak == "returned":
            usage.unreturned -= len(records)
        self.histograms["hold"].add(held)
        if held[-1] >= limit.IDLE_HOLD:
            idle -= sum([s[0] - s[1] for s in splits if s[0] - s[1] >= limit.IDLE_HOLD and s[0] > 2 * s[1]])
        self.tally.quick_idle += idle

    def _add_reads(self, records: list[Record]) -> None:
        fetching = [record[6][0] if record[6] else 0.0 for record in records]
        self.tally.quick_read += sum(fetching)
        if max(fetching) >= limit.SLOW_READ:
            for record, seconds in zip(records, fetching, strict=True):
                if seconds >= limit.SLOW_READ:
                    self.tally.quick_read -= seconds
                    self.tally.slow_reads += 1
                    self.tally.slow_read_rows += record[4]
        summary = records[0][0].attributes.get(names.QUERY_SUMMARY, "")
        usage = Usage(len(records), sum(fetching), max(fetching))
        _entry(self.statements, (f"reading {summary}".strip(), "")).add(usage)

    def _add_acquires(self, records: list[Record], durations: list[float]) -> None:
        self.tally.acquires += len(records)
        self.histograms["wait"].add(durations)
        if durations[-1] < REAL_WAIT and not records[0][0].failed:
            return
        waits = [record for record in records if record[3] - record[2] >= REAL_WAIT or record[0].failed]
        self.timeline.add_waits(waits)
        for wait in waits:
            for start, end in reversed(self._connecting):
                if end <= wait[2]:
                    break
                self.tally.acquiring_while_connecting += max(0.0, min(end, wait[3]) - max(start, wait[2]))

    def _add_connects(self, shape: Shape, records: list[Record], durations: list[float]) -> None:
        self.tally.connecting += sum(durations)
        if not shape.failed:
            self.tally.connects += len(records)
            self.histograms["connect"].add(durations)
        elif shape.attributes.get(names.ERROR_KIND) != "cancelled":
            self.tally.failed_connects += len(records)
            code = shape.attributes.get(names.STATUS_CODE)
            self.connect_errors[f"{shape.attributes[names.ERROR_TYPE]}{f' {code}' if code else ''}"] += len(
                records
            )
        for _, _, start, end, *_ in records:
            while self._connecting and self._connecting[-1][1] >= start:
                earlier = self._connecting.pop()
                start, end = min(start, earlier[0]), max(end, earlier[1])
            self._connecting.append((start, end))

    def _add_statements(self, shape: Shape, durations: list[float]) -> None:
        tally, count, total = self.tally, len(durations), sum(durations)
        usage = Usage(count, total, durations[-1], errors=count if shape.failed else 0)
        _entry(self.statements, statement_key(shape)).add(usage)
        kind = shape.attributes.get(names.ERROR_KIND)
        if kind in _LOCK_ERRORS:
            tally.lock_errors += count
            tally.failed_lock_wait += total
        elif kind == "db_statement_timeout":
            tally.statement_timeouts += count
        is_statement = shape.phase == "execute"
        gave_up = kind in _LOCK_ERRORS or kind == "db_statement_timeout"
        slow_from = limit.SLOW_STATEMENT if is_statement else limit.SLOW_COMMIT
        quick = 0 if gave_up else bisect_left(durations, slow_from)
        if is_statement:
            self.histograms["statement"].add(durations)
            tally.statements += count
            tally.slow_statements += count - quick
            tally.quick_execute += sum(durations[:quick])
        else:
            tally.transactions += count
            tally.slow_commits += count - quick
            tally.quick_commit += sum(durations[:quick])

    def saved(self) -> dict[str, Any]:
        return {
            "histograms": {name: histogram.saved() for name, histogram in self.histograms.items()},
            "sites": [[*key, vars(usage)] for key, usage in _greatest(self.sites, _MOST_SAVED)],
            "statements": [[*key, vars(usage)] for key, usage in _greatest(self.statements, _MOST_SAVED)],
            "connect_errors": self.connect_errors,
        }


def _greatest(table: dict[Key, Usage], count: int) -> list[tuple[Key, Usage]]:
    return heapq.nlargest(
        count, table.items(), key=lambda item: (item[1].collected + item[1].unreturned, item[1].seconds)
    )


def _entry(table: dict[Key, Usage], key: Key) -> Usage:
    if key not in table:
        if len(table) >= _MOST_KEPT:
            kept = _greatest(table, _MOST_KEPT // 2)
            table.clear()
            table.update(kept)
        table[key] = Usage()
    return table[key]


def _without_overlap(records: list[Record]) -> list[float]:
    """Statements in one pipeline wait for their answers together, and that time passes only once."""
    counted_until: dict[int | None, float] = {}
    durations = []
    for _, _, start, end, _, backend_id, _ in records:
        durations.append(end - max(start, counted_until.get(backend_id, start)))
        counted_until[backend_id] = end
    return sorted(durations)
