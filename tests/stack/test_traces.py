"""What Jaeger's API returns, by the ways that the dashboard leads to it."""

import pytest

from tests.dashboards.shipped import PANELS, targets
from tests.stack.go_programs import BUILD_TIMEOUT
from tests.stack.panel_queries import ask_jaeger, interpolate
from tests.stack.services import eventually

pytestmark = BUILD_TIMEOUT


def tags(span):
    return {tag["key"]: tag["value"] for tag in span["tags"]}


def parent(span):
    """Jaeger lists links to other traces among the references too."""
    same_trace = [ref for ref in span["references"] if ref["traceID"] == span["traceID"]]
    return same_trace[0]["spanID"] if same_trace else None


def spans_named(trace, name):
    return [span for span in trace["spans"] if span["operationName"] == name]


def last_acquire_of(run, trace_id):
    def acquires():
        found = run.jaeger.get(f"/api/traces/{trace_id}")
        return found and spans_named(found[0], "pool.acquire")

    return max(eventually(f"trace {trace_id}", acquires, seconds=30), key=lambda span: span["startTime"])


def calm_traces(run, operation, **search):
    window = {"start": int(run.started * 1e6), "end": int((run.calm - 15) * 1e6)}
    return run.jaeger.get("/api/traces", service="shop", operation=operation, limit=1000, **window, **search)


@pytest.mark.parametrize("run", ["compose stack"], indirect=True)  # tail sampling keeps few such requests
def test_a_request_has_every_phase_under_its_span(run):
    trace = max(
        calm_traces(run, "checkout"), key=lambda found: spans_named(found, "checkout")[0]["startTime"]
    )

    (request,) = spans_named(trace, "checkout")
    phases = sorted((span for span in trace["spans"] if span is not request), key=lambda s: s["startTime"])
    assert parent(request) is None
    assert {parent(span) for span in phases} == {request["spanID"]}
    assert [tags(span)["pooltrace.phase"] for span in phases if span["operationName"] != "pool.lease"] == [
        *("queue", "acquire", "execute", "read", "commit", "release"),
        *("connect", "execute", "rollback"),
    ]
    (lease,) = spans_named(trace, "pool.lease")
    assert tags(lease)["code.function.name"].endswith("checkout")
    assert lease["duration"] >= 500_000


def test_a_borrow_outside_any_request_is_one_trace_under_its_lease(run):
    trace = calm_traces(run, "pool.lease", tag="db.client.connection.pool.name:small")[0]

    (lease,) = spans_named(trace, "pool.lease")
    children = [span for span in trace["spans"] if span is not lease]
    assert parent(lease) is None
    assert {parent(span) for span in children} == {lease["spanID"]}
    assert {"acquire", "execute", "release"} <= {tags(span)["pooltrace.phase"] for span in children}


def test_every_failed_acquire_arrives_with_its_holder(run):
    assert len(run.failed_traces) == 8
    for trace_id in run.failed_traces:
        acquire = last_acquire_of(run, trace_id)
        assert tags(acquire)["error"] is True
        assert "PoolTimeout" in tags(acquire)["error.type"]
        (holder,) = (tags({"tags": event["fields"]}) for event in acquire["logs"])
        assert holder["code.function.name"].endswith("stage_incidents")


def test_every_slow_acquire_arrives(run):
    assert len(run.waiting_traces) == 6
    for trace_id in run.waiting_traces:
        acquire = last_acquire_of(run, trace_id)
        assert acquire["duration"] >= 100_000
        assert "error" not in tags(acquire)


def test_only_tail_sampling_drops_ordinary_requests(run):
    served = run.value(
        'sum(db_client_connection_use_time_seconds_count{db_client_connection_pool_name="orders"})',
        run.calm - 15,
    )
    kept = len(calm_traces(run, "checkout"))
    assert served > 100
    assert kept >= served if run.scraped else kept < served / 5


@pytest.mark.parametrize(
    ("title", "target"), targets("jaeger"), ids=[title for title, _ in targets("jaeger")]
)
def test_the_trace_panels_find_what_they_promise(run, title, target):
    traces = ask_jaeger(run, target, "shop")

    assert traces
    for trace in traces:
        acquire = last_acquire_of(run, trace["traceID"])
        assert tags(acquire).get("error") if "timeout" in title else acquire["duration"] >= 100_000


@pytest.mark.parametrize("title", ["Pool wait", "Query duration", "Hold time"])
def test_exemplars_name_traces_that_jaeger_has(run, title):
    (target,) = (target for target in PANELS[title]["targets"] if target["exemplar"])
    query = interpolate(target["expr"], pool="small")

    answer = run.prometheus.get("/api/v1/query_exemplars", query=query, start=run.started, end=run.calm)

    exemplars = [exemplar for series in answer for exemplar in series["exemplars"]]
    slowest = max(exemplars, key=lambda exemplar: float(exemplar["value"]))
    if run.scraped or title == "Pool wait":  # tail sampling promises only the slow waits
        assert last_acquire_of(run, slowest["labels"]["trace_id"])
