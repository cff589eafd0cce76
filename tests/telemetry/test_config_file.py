"""Where OTEL_CONFIG_FILE is set, the file decides, and the other OTEL_* variables do not."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.programs import environment, run_program
from tests.support.receiver import Receiver

QUERY = """
import os, psycopg
with psycopg.connect(os.environ["DSN"], autocommit=True) as connection:
    connection.execute("SELECT 1")
from opentelemetry import metrics, trace
print(type(trace.get_tracer_provider()).__name__, type(metrics.get_meter_provider()).__name__)
"""
HEAD = """
file_format: "1.0"
resource:
  attributes: [{name: service.name, value: from-the-file}]
"""
TRACES = """
tracer_provider:
  processors:
    - batch: {exporter: {otlp_http: {endpoint: "${THERE}/v1/traces"}}}
"""
METRICS = """
meter_provider:
  readers:
    - periodic: {exporter: {otlp_http: {endpoint: "${THERE}/v1/metrics"}}}
"""

needs_the_reader = pytest.mark.skipif(
    find_spec("opentelemetry.configuration") is None, reason="This SDK has no reader for the file"
)


@pytest.fixture
def there():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def run(postgres, receiver, there, tmp_path):
    def run(text, program=QUERY, **options):
        if text is not None:
            (tmp_path / "otel.yaml").write_text(text)
        options = {"POOLTRACE_ENABLED": "true", "OTEL_CONFIG_FILE": tmp_path / "otel.yaml", **options}
        finished = run_program(
            program, tmp_path, receiver, DSN=postgres.dsn, THERE=there.http_endpoint, **options
        )
        assert not receiver.requests  # The environment's endpoint.
        return finished

    return run


@needs_the_reader
@pytest.mark.parametrize("export", ["auto", "api"])
def test_telemetry_goes_where_the_file_says_and_no_provider_becomes_global(run, there, export):
    finished = run(HEAD + TRACES + METRICS, OTEL_SERVICE_NAME="from-the-environment", POOLTRACE_EXPORT=export)
    assert (finished.stdout.count("Proxy"), finished.stderr) == (2, "")
    assert sorted(span.name for span in there.spans()) == ["SELECT", "db.connect"]
    (point,) = there.points("db.client.operation.duration")
    assert point.count == 1
    assert {each.resource["service.name"] for each in (point, *there.spans())} == {"from-the-file"}


@needs_the_reader
@pytest.mark.parametrize(
    ("text", "signals"),
    [
        (HEAD + TRACES + METRICS + "disabled: true", set()),
        (HEAD + TRACES, {"traces"}),
        (HEAD + METRICS + TRACES + "  sampler: {always_off: {}}", {"metrics"}),
    ],
    ids=["disabled", "no meter provider", "sampler"],
)
def test_what_the_file_turns_off_stays_off(run, there, text, signals):
    assert run(text).stderr == ""
    assert {request.signal for request in there.requests} == signals


@needs_the_reader
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "not found"),
        (HEAD + "token: [s3cret", "Failed to parse YAML at line 5"),
        (HEAD + TRACES + "disabled: s3cret", "does not match schema at disabled"),
    ],
    ids=["missing", "not YAML", "against the schema"],
)
def test_an_unusable_file_means_no_export_and_one_warning(run, there, text, cause):
    (warning,) = run(text).stderr.splitlines()
    assert ("OTEL_CONFIG_FILE" in warning, cause in warning, "s3cret" in warning) == (True, True, False)
    assert not there.requests


def test_without_the_reader_nothing_is_exported_and_its_package_is_named(run, there):
    program = "import sys; sys.modules['opentelemetry.configuration'] = None" + QUERY
    assert run(HEAD + TRACES, program).stderr.count("opentelemetry-configuration") == 1
    assert not there.requests


@pytest.mark.parametrize("text", [HEAD + "disabled: true", None], ids=["disabled", "missing"])
def test_the_report_still_works(run, text):
    finished = run(text, launcher=(sys.executable, "-m", "pooltrace", "run", "--"), POOLTRACE_ENABLED=None)
    assert "SELECT" in finished.stdout + finished.stderr


@needs_the_reader
def test_doctor_tries_the_files_endpoints(receiver, there, tmp_path):
    (tmp_path / "otel.yaml").write_text(HEAD + TRACES + METRICS)
    variables = environment(receiver, OTEL_CONFIG_FILE=tmp_path / "otel.yaml", THERE=there.http_endpoint)
    doctor = subprocess.run(
        [sys.executable, "-m", "pooltrace", "doctor"], env=variables, capture_output=True, text=True
    )
    assert doctor.stdout.count("OTEL_CONFIG_FILE (http/protobuf) accepts data") == 2
    assert ({request.signal for request in there.requests}, receiver.requests) == ({"traces", "metrics"}, [])
