"""What one process has seen of one pool, summed from its records, in bounded memory."""

import heapq
from bisect import bisect_left
from collections import Counter, deque
from math import inf

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.recording.histogram import Histogram
from pooltrace.diagnosis.recording.saved import Key, SavedUsage, Usage
from pooltrace.diagnosis.recording.timeline import Timeline, place_of
from pooltrace.diagnosis.totals import PeriodTotals
from pooltrace.model.reducer.leases import REAL_WAIT
from pooltrace.telemetry import names
from pooltrace.telemetry.records import Attributes, Record, SpanTemplate

_MOST_KEPT = 500  # Call sites, or statements.
_MOST_SAVED = 50
_LONGEST_TEXT = 300
_LOCK_ERRORS = ("db_lock_timeout", "deadlock")


def site_key(attributes: Attributes) -> Key:
    return place_of(attributes), str(attributes.get(names.CODE_FUNCTION, ""))


def statement_key(template: SpanTemplate) -> Key:
    return template.name, str(template.attributes.get(names.QUERY_TEXT, ""))[:_LONGEST_TEXT]


class Aggregator:
    def __init__(self) -> None:
        self.totals = PeriodTotals()
        self.histograms = {name: Histogram() for name in ("queue", "wait", "hold", "statement", "connect")}
        self.sites: dict[Key, Usage] = {}
        self.statements: dict[Key, Usage] = {}
        self.connect_errors: Counter[str] = Counter()
        self.timeline = Timeline()
        self.first, self.last = inf, -inf
        self._connecting: deque[tuple[float, float]] = deque(maxlen=64)  # Disjoint and in order.

    def add(self, template: SpanTemplate, records: list[Record]) -> None:
        """All of one template, in the order they ended. Connects come before the acquires they served."""
        self.first, self.last = min(self.first, records[0].start), max(self.last, records[-1].end)
        if template.phase == "lease":
            self._add_leases(template, records)
        elif template.phase == "read":
            self._add_reads(records)
        elif template.phase not in ("release", "health_check"):
            durations = sorted([record.end - record.start for record in records])
            if template.phase == "acquire":
                self._add_acquires(records, durations)
            elif template.phase == "connect":
                self._add_connects(template, records, durations)
            elif template.phase == "queue":
                self.histograms["queue"].add(durations)
            else:
                overlap = names.PIPELINED in template.attributes
                self._add_statements(template, _without_overlap(records) if overlap else durations)

    def _add_leases(self, template: SpanTemplate, records: list[Record]) -> None:
        usage = _entry(self.sites, site_key(template.attributes))
        leak = template.attributes.get(names.LEASE_LEAK)
        if leak in ("overdue", "held_at_exit"):
            usage.unreturned += len(records)
            return
        splits = [(record.seconds[0], record.seconds[1]) for record in records if record.seconds]
        held = sorted([whole for whole, _ in splits])
        idle = sum(held) - sum([database for _, database in splits])
        usage.add(Usage(len(held), sum(held), held[-1], idle))
        self.timeline.add_leases(records)
        if leak == "collected":
            usage.collected += len(records)
            self.totals.collected_idle += idle
            return
        if leak == "returned":
            usage.unreturned -= len(records)
        self.histograms["hold"].add(held)
        if held[-1] >= limit.IDLE_HOLD:
            idle -= sum(
                [
                    whole - database
                    for whole, database in splits
                    if whole - database >= limit.IDLE_HOLD and whole > 2 * database
                ]
            )
        self.totals.quick_idle += idle

    def _add_reads(self, records: list[Record]) -> None:
        fetching = [record.seconds[0] if record.seconds else 0.0 for record in records]
        self.totals.quick_read += sum(fetching)
        if max(fetching) >= limit.SLOW_READ:
            for record, seconds in zip(records, fetching, strict=True):
                if seconds >= limit.SLOW_READ:
                    self.totals.quick_read -= seconds
                    self.totals.slow_reads += 1
                    self.totals.slow_read_rows += record.value
        summary = records[0].template.attributes.get(names.QUERY_SUMMARY, "")
        usage = Usage(len(records), sum(fetching), max(fetching))
        _entry(self.statements, (f"reading {summary}".strip(), "")).add(usage)

    def _add_acquires(self, records: list[Record], durations: list[float]) -> None:
        self.totals.acquires += len(records)
        self.histograms["wait"].add(durations)
        if durations[-1] < REAL_WAIT and not records[0].template.failed:
            return
        waits = [
            record for record in records if record.end - record.start >= REAL_WAIT or record.template.failed
        ]
        self.timeline.add_waits(waits)
        for wait in waits:
            for start, end in reversed(self._connecting):
                if end <= wait.start:
                    break
                self.totals.acquiring_while_connecting += max(
                    0.0, min(end, wait.end) - max(start, wait.start)
                )

    def _add_connects(self, template: SpanTemplate, records: list[Record], durations: list[float]) -> None:
        self.totals.connecting += sum(durations)
        if not template.failed:
            self.totals.connects += len(records)
            self.histograms["connect"].add(durations)
        elif template.attributes.get(names.ERROR_KIND) != "cancelled":
            self.totals.failed_connects += len(records)
            code = template.attributes.get(names.STATUS_CODE)
            self.connect_errors[f"{template.attributes[names.ERROR_TYPE]}{f' {code}' if code else ''}"] += (
                len(records)
            )
        for record in records:
            start, end = record.start, record.end
            while self._connecting and self._connecting[-1][1] >= start:
                earlier = self._connecting.pop()
                start, end = min(start, earlier[0]), max(end, earlier[1])
            self._connecting.append((start, end))

    def _add_statements(self, template: SpanTemplate, durations: list[float]) -> None:
        totals, count, total = self.totals, len(durations), sum(durations)
        usage = Usage(count, total, durations[-1], errors=count if template.failed else 0)
        _entry(self.statements, statement_key(template)).add(usage)
        kind = template.attributes.get(names.ERROR_KIND)
        if kind in _LOCK_ERRORS:
            totals.lock_errors += count
            totals.failed_lock_wait += total
        elif kind == "db_statement_timeout":
            totals.statement_timeouts += count
        is_statement = template.phase == "execute"
        gave_up = kind in _LOCK_ERRORS or kind == "db_statement_timeout"
        slow_from = limit.SLOW_STATEMENT if is_statement else limit.SLOW_COMMIT
        quick = 0 if gave_up else bisect_left(durations, slow_from)
        if is_statement:
            self.histograms["statement"].add(durations)
            totals.statements += count
            totals.slow_statements += count - quick
            totals.quick_execute += sum(durations[:quick])
        else:
            totals.transactions += count
            totals.slow_commits += count - quick
            totals.quick_commit += sum(durations[:quick])

    def absorb(self, other: "Aggregator") -> None:
        self.totals += other.totals
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.connect_errors.update(other.connect_errors)
        for name, histogram in other.histograms.items():
            self.histograms[name].add_saved(histogram.saved())
        for mine, theirs in ((self.sites, other.sites), (self.statements, other.statements)):
            for key, usage in theirs.items():
                _entry(mine, key).add(usage)


def saved_usage(table: dict[Key, Usage]) -> list[tuple[str, str, SavedUsage]]:
    return [(*key, vars(usage)) for key, usage in _greatest(table, _MOST_SAVED)]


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
    for record in records:  # A statement's number is its connection's backend id.
        durations.append(record.end - max(record.start, counted_until.get(record.number, record.start)))
        counted_until[record.number] = record.end
    return sorted(durations)
