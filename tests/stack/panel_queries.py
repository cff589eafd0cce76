"""Sends a panel's queries as Grafana would, with the export interval set to 15s."""

import json
import re

STEP_SECONDS = 15
GRAFANA_VARIABLES = {
    "__interval": "15s",
    "__rate_interval": "1m0s",
    "export_interval": "15s",
    "__range": "1800s",
}
ALL = {"service": ".*", "pool": ".+", "instance": ".*"}


def interpolate(text, **chosen):
    values = GRAFANA_VARIABLES | ALL | chosen
    return re.sub(r"\$(\w+)", lambda variable: values[variable[1]], text)


def ask_prometheus(run, target, end, **filters):
    """[(labels, [(time, value), ...]), ...] for a time range that stops at `end`."""
    query = interpolate(target["expr"], **filters)
    if target["instant"]:
        result = [{**series, "values": [series["value"]]} for series in run.instant(query, end)]
    else:
        start = end - 20 * STEP_SECONDS
        answer = run.prometheus.get(
            "/api/v1/query_range", query=query, start=start, end=end, step=STEP_SECONDS
        )
        result = answer["result"]
    return [(series["metric"], [(at, float(value)) for at, value in series["values"]]) for series in result]


def ask_jaeger(run, target, service):
    search = {key: target[key] for key in ("operation", "minDuration", "limit") if key in target}
    if "tags" in target:
        search["tags"] = json.dumps(dict(pair.split("=") for pair in target["tags"].split()))
    service = interpolate(target["service"], trace_service=service)
    return run.jaeger.get("/api/traces", service=service, start=int(run.started * 1e6), **search)
