"""A task's wait for a thread. It is known only afterwards, when the task turns out to use a database."""

from opentelemetry.context import Context

from pooltrace.model.activities import EXECUTOR_QUEUE, UNCOUNTED
from pooltrace.model.journal import Journal
from pooltrace.model.totals import Timer
from pooltrace.telemetry.records import SpanTemplate


def queued(
    timer: Timer, journal: Journal, template: SpanTemplate, context: Context, start: float, end: float
) -> None:
    timer.activity, timer.since, timer.seconds = EXECUTOR_QUEUE, start, template.source.seconds
    timer.switch(UNCOUNTED, end)
    journal.route.emit(template, journal.route.parent(context), start, end, end - start)
