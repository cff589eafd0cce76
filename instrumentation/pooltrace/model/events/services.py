"""What all of a process's pools and sessions share."""

from dataclasses import dataclass

from pooltrace.model.events.callers import Callers
from pooltrace.model.journal import Journal
from pooltrace.model.reducer.reducer import Reducer
from pooltrace.model.statements import StatementCaches


@dataclass(frozen=True, slots=True)
class Services:
    journal: Journal
    reducer: Reducer
    callers: Callers
    statements: StatementCaches
