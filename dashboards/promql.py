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

# If Prometheus could not scrape when the window began, a series that looks new may have run for days.
_SCRAPED = 'up{job="pooltrace"}'
_UNLESS_BLIND = f" unless on () ({_SCRAPED} @ end() unless on () {_SCRAPED} offset {WINDOW} == 1)"


def of_workers(metric: str, *matchers: str) -> str:
    """A metric without a pool name, for the chosen services and instances."""
    return metric + "{" + ", ".join(['job=~"$service"', 'instance=~"$instance"', *matchers]) + "}"


def of_pools(metric: str, *matchers: str) -> str:
    return of_workers(metric, f'{POOL}=~"$pool"', *matchers)


def seconds(*activities: str) -> str:
    pattern = "|".join(activities) or ".+"
    return of_pools("pooltrace_time_seconds_total", f'pooltrace_activity=~"{pattern}"')


def counted(counter: str, window: str = RANGE, unless: str = "") -> str:
    """What each series gained in the window, as in the alerts.

    increase() loses a worker's first export, which is all or most of a short life. So this is the last value
    less the one before the window, and a new series counts in full. increase() is left with restarts.
    """
    last = f"last_over_time({counter}[{window}])"
    gained = f"({last} - {_before(counter, window)} >= 0 or {last})"
    return f"({gained} unless resets({counter}[{window}]) > 0{unless} or increase({counter}[{window}]))"


def _before(counter: str, window: str) -> str:
    return f"last_over_time({counter}[1h] offset {window})"


def per_second(counter: str) -> str:
    """rate() is the smoother, and what it gets wrong at a worker's start and end is little in a long life."""
    long_lived = f"rate({counter}[{WINDOW}]) and count_over_time({counter}[1h] offset {WINDOW}) >= 10"
    return f"({long_lived} or {counted(counter, WINDOW, _UNLESS_BLIND)} / {WINDOW})"


def per_minute(counter: str) -> str:
    return f"sum{per_second(counter)} * 60"


def per_second_alive(counter: str) -> str:
    """For one worker at a time: a new one's total is spread over its life, and not over the whole window."""
    total = f"max_over_time({counter}[{WINDOW}:5s])"
    stamps = f"timestamp({counter})[{WINDOW}:5s]"
    # Unless it is a baseline, the first export stands for up to one export interval.
    first = f"$export_interval * (min_over_time({counter}[{WINDOW}:5s]) > bool 1)"
    life = f"clamp_min(max_over_time({stamps}) - min_over_time({stamps}) + {first}, $export_interval)"
    return f"({total} / {life} unless {_before(counter, WINDOW)}{_UNLESS_BLIND} or rate({counter}[{WINDOW}]))"


def totals_by(label: str, counter: str) -> str:
    return f"sort_desc(sum by ({label}) {counted(counter)} > 0)"


def highest(gauge: str) -> str:
    """The gauge's highest value in each step of the chart, so that zooming out hides no spike."""
    return f"((max_over_time({gauge}[$__interval]) and {gauge}) or {gauge})"


def bucket_rates(histogram: str) -> str:
    return f"sum by (le) {per_second(of_pools(histogram + '_bucket'))}"


def pool_maximum() -> str:
    # A pool has two series for a while, because it gains the server's labels at its first connect.
    return f"max by ({WORKER_POOL}) ({of_pools('db_client_connection_max')})"


def saturation(*activities: str) -> str:
    """Per worker and pool: the average number of callers in these activities, for each slot of the pool."""
    slots = f"max by ({WORKER_POOL}) (max_over_time({of_pools('db_client_connection_max')}[{WINDOW}]))"
    return f"sum by ({WORKER_POOL}) {per_second_alive(seconds(*activities))} / ({slots} > 0)"


def server_sessions(*matchers: str) -> str:
    """Per server. Every host's probe reports the same sessions, so probes are combined with max."""
    sessions = "pooltrace_server_sessions{" + ", ".join(matchers) + "}"
    return f"max by ({SERVER}) (sum without (pooltrace_state, pooltrace_wait) ({sessions}))"


def share_of_server_limit(per_server: str) -> str:
    usable = "pooltrace_server_max_connections - pooltrace_server_reserved_connections"
    return f"{per_server} / max by ({SERVER}) ({usable})"
