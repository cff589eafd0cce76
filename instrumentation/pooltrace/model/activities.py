"""What a caller can be spending time on, and the transaction statuses of a connection."""

ACTIVITIES = (
    "executor_queue",
    "pool_wait",
    "connect",
    "health_check",
    "execute",
    "read",
    "commit",
    "release",
    "idle_in_transaction",
    "idle_held",
)
# Indexes into lists of seconds. UNCOUNTED takes the time that is no caller's.
(
    EXECUTOR_QUEUE,
    POOL_WAIT,
    CONNECT,
    HEALTH_CHECK,
    EXECUTE,
    READ,
    COMMIT,
    RELEASE,
    IDLE_IN_TRANSACTION,
    IDLE_HELD,
    UNCOUNTED,
) = range(len(ACTIVITIES) + 1)

# Numbered as libpq numbers them, so that its drivers need no translation.
STATUSES = ("idle", "active", "in_transaction", "aborted", "broken")
IDLE, ACTIVE, IN_TRANSACTION, ABORTED, BROKEN = range(len(STATUSES))


def no_seconds() -> list[float]:
    return [0.0] * (UNCOUNTED + 1)
