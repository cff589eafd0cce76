"""Writes pooltrace.json. Run it as `python -m dashboards.generate`."""

from itertools import count
from pathlib import Path

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.builder import Builder
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    VariableModel,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from dashboards import cause_rows, pool_rows
from dashboards.panels import PROMETHEUS
from dashboards.promql import POOL

OUTPUT = Path(__file__).with_name("pooltrace.json")

ROWS = {
    "Pool or database?": pool_rows.overview,
    "Pools": pool_rows.pools,
    "Failures and connects": pool_rows.failures,
    "Statements and traces": pool_rows.statements,
    "Leaks and old transactions": cause_rows.holders,
    "In front of the pool": cause_rows.before_the_pool,
    "The server (needs POOLTRACE_SERVER_DSN)": cause_rows.server,
    "The agent": cause_rows.agent,
}


def render() -> str:
    board = (
        dashboard.Dashboard("Database pools")
        .uid("pooltrace")
        .description("Where callers' database time goes: pool waits, queries and idle holds.")
        .tags(["pooltrace"])
        .time("now-30m", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .variables(_variables())
    )
    ids = count(1)
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        for panel in panels():
            board.with_panel(panel.id(next(ids)))
    return JSONEncoder(sort_keys=True, indent=2).encode(board.build()) + "\n"


def _variables() -> list[Builder[VariableModel]]:
    services = 'job=~"$service"'
    intervals = ["15s", "30s", "60s"]
    return [
        dashboard.DatasourceVariable("prometheus").label("Metrics").type("prometheus"),
        _filter("service", "job"),
        _filter("pool", POOL, services),
        _filter("instance", "instance", services, f'{POOL}=~"$pool"'),
        dashboard.CustomVariable("export_interval")
        .label("Export interval")
        .description(
            "Your OTEL_METRIC_EXPORT_INTERVAL. Rates span four of these; too short leaves them empty."
        )
        .values(",".join(intervals))
        .options([VariableOption(text=text, value=text, selected=text == "60s") for text in intervals])
        .current(VariableOption(text="60s", value="60s")),
        dashboard.DatasourceVariable("jaeger").label("Traces").type("jaeger"),
        # Jaeger searches one service at a time, and knows it without the namespace that `job` may start with.
        _label_values("trace_service", "job", services).label("Traces of").regex(r"/([^\/]+)$/"),
        dashboard.TextBoxVariable("jaeger_ui")
        .label("Jaeger UI")
        .description("Where your browser finds Jaeger, for the links in the trace tables.")
        .default_value("http://localhost:16686"),
    ]


def _filter(name: str, label: str, *matchers: str) -> dashboard.QueryVariable:
    # Grafana escapes the values of a multi-value variable, so any pool name is safe inside =~"...".
    variable = _label_values(name, label, *matchers).label(name.capitalize()).multi(True)
    # An official instrumentor can emit the same duration metric, but never with a pool's name.
    everything = ".+" if name == "pool" else ".*"
    return (
        variable.include_all(True).all_value(everything).current(VariableOption(text="All", value="$__all"))
    )


def _label_values(name: str, label: str, *matchers: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(name)
        .datasource(PROMETHEUS)
        .query(f"label_values(pooltrace_time_seconds_total{{{', '.join(matchers)}}}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
    )


if __name__ == "__main__":
    OUTPUT.write_text(render(), encoding="utf-8")
