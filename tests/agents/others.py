"""The other agents. Each is aimed at the test's own servers, with everything else that it contacts off."""

import json

import msgpack


class Ddtrace:
    start = "import ddtrace.auto"
    around = "nullcontext()"
    sees = ("psycopg, psycopg_pool", "psycopg2, ThreadedConnectionPool", "asyncpg", "SQLAlchemy, psycopg")

    def variables(self, sink):
        return {
            "DD_TRACE_AGENT_URL": f"http://{sink.address}",
            "DD_DOGSTATSD_URL": f"udp://{sink.datagram_address}",
            "DD_TRACE_API_VERSION": "v0.4",
            "DD_HOSTNAME": "test",
            **dict.fromkeys(
                (
                    "DD_AGENTLESS_ENABLED",
                    "DD_CODE_ORIGIN_FOR_SPANS_ENABLED",
                    "DD_CRASHTRACKING_ENABLED",
                    "DD_INSTRUMENTATION_TELEMETRY_ENABLED",
                    "DD_REMOTE_CONFIGURATION_ENABLED",
                    "DD_SYMBOL_DATABASE_UPLOAD_ENABLED",
                    "DD_TRACE_STATS_COMPUTATION_ENABLED",
                ),
                "false",
            ),
        }

    def statements(self, sink, receiver):
        traces = (trace for body in sink.bodies("/v0.4/traces") for trace in msgpack.unpackb(body))
        return [span["resource"] for trace in traces for span in trace]


class Logfire:
    """It exports over OTLP, and turns the official instrumentors on."""

    start = """
import logfire
logfire.configure(send_to_logfire=False, console=False, inspect_arguments=False)
logfire.instrument_psycopg()
logfire.instrument_asyncpg()
logfire.instrument_sqlalchemy(skip_dep_check=True)
"""
    around = "logfire.span('request')"
    sees = ("psycopg, psycopg_pool", "psycopg2, ThreadedConnectionPool", "asyncpg")

    def variables(self, sink):
        return {
            "LOGFIRE_SEND_TO_LOGFIRE": "false",
            "LOGFIRE_FLEET": "false",
            "LOGFIRE_BASE_URL": f"http://{sink.address}",
            "LOGFIRE_CREDENTIALS_DIR": "no-credentials",
        }

    def statements(self, sink, receiver):
        theirs = (span.attributes for span in receiver.spans() if span.scope != "pooltrace")
        return [each.get("db.statement") or each.get("db.query.text") or "" for each in theirs]


class Sentry:
    start = """
import sentry_sdk
from sentry_sdk.integrations.aiomysql import AioMySQLIntegration
sentry_sdk.init(traces_sample_rate=1.0, spotlight=False, integrations=[AioMySQLIntegration()])
"""
    around = "sentry_sdk.start_span(name='request')"
    sees = ("asyncpg", "aiomysql", "SQLAlchemy, psycopg", "Django, its pool")

    def variables(self, sink):
        return {"SENTRY_DSN": f"http://key@{sink.address}/1", "SENTRY_RELEASE": "test"}

    def statements(self, sink, receiver):
        items = (json.loads(line) for body in sink.bodies("/api/1/envelope/") for line in body.splitlines())
        return [span["name"] for item in items for span in item.get("items", ())]
