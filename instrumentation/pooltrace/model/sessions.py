"""One physical connection: its statements, its transaction, and where its holder's time goes."""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from opentelemetry.context import Context

from pooltrace.faults import guarded
from pooltrace.model.accounts import Account, account_for
from pooltrace.model.activities import (
    ABORTED,
    BROKEN,
    IDLE,
    IDLE_HELD,
    IDLE_IN_TRANSACTION,
    UNCOUNTED,
    no_seconds,
)
from pooltrace.model.callers import current_parent
from pooltrace.model.errors import Failure, statement_failure
from pooltrace.model.statements import Statement, book_for
from pooltrace.model.targets import Target
from pooltrace.sql.describe import Effect
from pooltrace.telemetry import catalogue
from pooltrace.telemetry.clock import now
from pooltrace.telemetry.direct.context import SPAN_KEY, current_context
from pooltrace.telemetry.instance import pipeline as outlet
from pooltrace.telemetry.records import Parent
from pooltrace.telemetry.route import BATCH

if TYPE_CHECKING:
    from pooltrace.model.leases import Lease
    from pooltrace.model.pools import Pool
    from pooltrace.model.reads import Read

_MAX_REMEMBERED_CURSORS = 64
_NO_TRANSACTION = (IDLE, BROKEN)


class Driver(NamedTuple):
    """What the model needs to ask a driver."""

    error_code: Callable[[BaseException], str | None]
    is_exhausted: Callable[[Any], bool]  # Whether a cursor is known to have no rows left.
    has_answer: Callable[[Any], bool] = bool  # Whether a cursor's pipelined statement has its result.


# A statement in progress: its session, what it is, its parent and its start.
Call = tuple["Session", Statement, Parent, float]

sessions: dict[int, "Session"] = {}  # By the id of the driver's connection.


class Session:
    __slots__ = (
        *("_connection", "account", "activity", "backend_id", "blocked_by", "book", "calls", "closed_at"),
        *("context", "driver", "failed_check", "is_closed", "last_statement", "lease", "muted", "parent"),
        *("pipelined", "pool", "reads", "resting", "results", "seconds", "session_state_since", "since"),
        *("state", "target", "transaction_since"),
    )
    pool: "Pool | None"
    account: Account
    muted: bool

    def __init__(
        self,
        connection: object,
        driver: Driver,
        target: Target,
        backend_id: int | None,
        pool: "Pool | None",
        traced: bool,
    ) -> None:
        self.driver = driver
        self.target = target
        self.backend_id = backend_id
        self.state = IDLE
        self.transaction_since: float | None = None
        self.lease: Lease | None = None
        self.is_closed = False
        self.closed_at = 0.0
        self.failed_check = False
        self.blocked_by: tuple[int, ...] = ()  # Backend ids, where the server probe has seen a lock wait.
        self.session_state_since: float | None = None  # When a statement left state on the session.

        self.seconds = no_seconds()
        self.activity = UNCOUNTED
        self.resting = UNCOUNTED  # What `activity` returns to after a fetch.
        self.since = now()
        self.calls = 0  # Above one where threads share the connection, or a driver calls itself.

        self.context: Context | None = None  # The context that `parent` was worked out for.
        self.parent = _NO_PARENT
        self.last_statement: Statement | None = None
        self.results: dict[int, Call] = {}  # By the id of the cursor.
        self.reads: dict[int, Read] = {}
        self.pipelined: list[tuple[Call, Any]] = []

        if traced:
            self._join(pool)
        else:
            self.pool, self.muted, self.account = None, True, Account("", pooled=False)
        key = id(connection)
        self._connection = weakref.ref(connection, lambda _: guarded(self._collected, key))
        sessions[key] = self

    @property
    def connection(self) -> Any:
        return self._connection()

    def _join(self, pool: "Pool | None") -> None:
        self.pool = pool
        self.account = pool.account if pool else account_for(self.target.label, pooled=False)
        self.book = book_for(self.account, self.target)
        # SQL on a pool's connection that nobody has borrowed is the pool's own housekeeping.
        self.muted = pool is not None
        self.account.sessions.add(self)

    def move_to(self, pool: "Pool | None") -> None:
        self.retire()
        self._join(pool)
        self.note_state(IDLE if pool else self.state, now())

    def retire(self) -> None:
        """Leave the account, which keeps the seconds."""
        self.switch(UNCOUNTED, now())
        self.account.sessions.discard(self)
        seconds, self.seconds = self.seconds, no_seconds()
        for activity in range(UNCOUNTED):
            self.account.seconds[activity] += seconds[activity]

    def switch(self, activity: int, moment: float) -> None:
        self.seconds[self.activity] += moment - self.since
        self.since = moment
        self.activity = self.resting = activity

    def find_parent(self, context: Context) -> Parent:
        parent = current_parent(context, self.account)
        if not parent.trace_id:
            if self.lease is None or self.lease.inside is None:
                return parent  # Not remembered, so that each new trace looks at the set-up again.
            inside = self.lease.inside
            suppressed = inside.sampled and not parent.sampled
            parent = Parent(inside.trace_id, inside.span_id, False) if suppressed else inside
        elif SPAN_KEY not in context:
            return parent  # It came with queued work, and all threads without a span share one context.
        self.context, self.parent = context, parent
        return parent

    def begin(self, statement: Statement, cursor: object = None) -> Call:
        """A statement, commit or rollback is about to be sent. Callers check `muted` first."""
        context = current_context()
        parent = self.parent if context is self.context else self.find_parent(context)
        if self.reads:
            for read in list(self.reads.values()):
                read.interrupt(cursor)
        if self.state == ABORTED and statement.effect is Effect.COMMIT:
            statement = statement.rolled_back
        start = now()
        if not parent.trace_id:
            parent = outlet.reserve(statement.shape, parent, start)
        call = self, statement, parent, start
        if cursor is not None:
            results = self.results
            results[id(cursor)] = call
            if len(results) > _MAX_REMEMBERED_CURSORS:
                del results[next(iter(results))]
        self.last_statement = statement
        self.calls += 1
        self.seconds[self.activity] += start - self.since  # `switch`, spelled out on the hottest paths.
        self.since = start
        self.activity = self.resting = statement.activity
        return call

    def end(self, call: Call, state: int, error: BaseException | None) -> None:
        """The call has returned, leaving the connection in `state`."""
        end = now()
        _, statement, parent, start = call
        if error is None:
            if statement.changes_session:
                self._follow_session_state(statement.effect, start)
            self.returned(state, start, end)
            outlet.emit((statement.shape, parent, start, end, end - start, self.backend_id, None))
        else:
            # Some drivers close a lost connection before they raise.
            was_usable = self.state != BROKEN or self.closed_at >= start
            commit_sent = statement.effect is Effect.COMMIT and was_usable
            self.returned(state, start, end)
            self.report(call, end, self.count_failure(error, commit_sent))
        if len(outlet.pending) >= BATCH:
            outlet.work_off()

    def note_state(self, state: int, start: float) -> None:
        """The state changed outside a statement, in a call that began at `start`."""
        self.calls += 1
        self.returned(state, start, now())

    def returned(self, state: int, start: float, end: float) -> None:
        self.state = state
        if state in _NO_TRANSACTION:
            self.transaction_since = None
            idle = UNCOUNTED if self.lease is None else IDLE_HELD
        else:
            self.transaction_since = self.transaction_since or start
            idle = IDLE_IN_TRANSACTION
        if self.calls > 1:
            self.calls -= 1
        else:
            self.calls = 0
            self.seconds[self.activity] += end - self.since
            self.since = end
            self.activity = self.resting = idle

    def report(self, call: Call, end: float, failure: Failure | None) -> None:
        _, statement, parent, start = call
        shape = statement.shape if failure is None else statement.failed_shape(failure)
        outlet.emit((shape, parent, start, end, end - start, self.backend_id, None))

    def count_failure(self, error: BaseException, commit_sent: bool = False) -> Failure:
        failure = statement_failure(error, self.driver.error_code(error), self.state == BROKEN, commit_sent)
        self.account.count(catalogue.ERRORS, failure.kind)
        return failure

    def _follow_session_state(self, effect: Effect, start: float) -> None:
        if effect is Effect.SESSION_STATE:
            self.session_state_since = self.session_state_since or start
        elif effect is Effect.SESSION_RESET:
            self.session_state_since = None
        elif self.target.system == "postgresql" and self.session_state_since and self.transaction_since:
            undone = self.session_state_since >= self.transaction_since
            self.session_state_since = None if undone else self.session_state_since

    def finish_results(self) -> None:
        for read in list(self.reads.values()):
            if read.entered <= read.end:  # A fetch in progress has yet to say how it ends.
                read.finish()
        while self.pipelined:
            self.report(self.pipelined.pop(0)[0], now(), None)

    def closed(self, reason: str | None = None) -> None:
        """The connection is gone. A pool's hook gives the reason; the driver's own `close` has none."""
        if not self.is_closed:
            self.finish_results()
            self._mark_closed()
        if reason is not None and self.pool is not None:
            self.account.count(catalogue.DESTROYED, "unhealthy" if self.failed_check else reason)
            self.pool = None

    def _mark_closed(self) -> None:
        self.is_closed = True
        self.closed_at = now() if self.state != BROKEN else 0.0
        self.results.clear()  # They refer back to the session.
        self.state = BROKEN
        self.transaction_since = self.context = None
        if self.lease is None:
            self.retire()
        else:
            self.note_state(BROKEN, now())

    def _collected(self, key: int) -> None:
        """Runs inside the garbage collector, on any thread: it changes state and exports nothing."""
        if sessions.get(key) is self:
            del sessions[key]
            if self.lease is not None:
                self.lease.abandon(slot_lost=True)
            self._mark_closed()
            if self.reads or self.pipelined:
                postponed.append(self.finish_results)


_NO_PARENT = Parent(0, 0, False)

# Work that the garbage collector left for the upkeep thread.
postponed: list[Callable[[], None]] = []


def run_postponed() -> None:
    while jobs := postponed[:1]:
        del postponed[:1]
        guarded(jobs[0])
