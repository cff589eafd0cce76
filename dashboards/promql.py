"""Pieces of PromQL that the panels share."""

POOL = "db_client_connection_pool_name"
WORKER_POOL = f"job, instance, {POOL}"
SERVER = "server_address, server_port"

WINDOW = "$__rate_interval"
RANGE = "$__range"

# Values of pooltrace.activity, as regular expressions.
QUEUED = "executor_queue"
WAITING = "pool_wait"
DATABASE = "execute|read|commit"
HELD_IDLE = "idle_in_transaction|idle_held"
UPKEEP = "connect|health_check|release"


def of_workers(metric: str, *matchers: str) -> str:
    """A metric without a pool name, for the chosen services and instances."""
    return metric + "{" + ", ".join(['job=~"$service"', 'instance=~"$instance"', *matchers]) + "}"


def of_pools(metric: str, *matchers: str) -> str:
    return of_workers(metric, f'{POOL}=~"$pool"', *matchers)


def seconds(*activities: str) -> str:
    pattern = "|".join(activities) or ".+"
    return of_pools("pooltrace_time_seconds_total", f'pooltrace_activity=~"{pattern}"')


def counted(counter: str, window: str = RANGE) -> str:
    """Like increase(), but a new series counts in full, as in the alerts: its first export is not zero."""
    new = f"max_over_time({counter}[{window}]) unless last_over_time({counter}[1h] offset {window})"
    return f"(({new}) or increase({counter}[{window}]))"


def per_minute(counter: str) -> str:
    return f"sum{counted(counter, WINDOW)} * 60000 / $__rate_interval_ms"


def totals_by(label: str, counter: str) -> str:
    return f"sort_desc(sum by ({label}) {counted(counter)} > 0)"


def highest(gauge: str) -> str:
    """The gauge's highest value in each step of the chart, so that zooming out hides no spike."""
    return f"((max_over_time({gauge}[$__interval]) and {gauge}) or {gauge})"


def bucket_rates(histogram: str) -> str:
    return f"sum by (le) (rate({of_pools(histogram + '_bucket')}[{WINDOW}]))"


def pool_maximum() -> str:
    # A pool has two series for a while, because it gains the server's labels at its first connect.
    return f"max by ({WORKER_POOL}) ({of_pools('db_client_connection_max')})"


def saturation(*activities: str) -> str:
    """Per worker and pool: the average number of callers in these activities, for each slot of the pool."""
    return f"sum by ({WORKER_POOL}) (rate({seconds(*activities)}[{WINDOW}])) / ({pool_maximum()} > 0)"


def server_sessions(*matchers: str) -> str:
    """Per server. Every host's probe reports the same sessions, so probes are combined with max."""
    sessions = "pooltrace_server_sessions{" + ", ".join(matchers) + "}"
    return f"max by ({SERVER}) (sum without (pooltrace_state, pooltrace_wait) ({sessions}))"


def share_of_server_limit(per_server: str) -> str:
    usable = "pooltrace_server_max_connections - pooltrace_server_reserved_connections"
    return f"{per_server} / max by ({SERVER}) ({usable})"
