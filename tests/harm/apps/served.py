"""An ordinary application behind WSGI and ASGI. Each request borrows once and answers with its pid."""

import os
import threading
from functools import cache

import psycopg
from psycopg_pool import ConnectionPool

if os.environ.get("OWN_SDK"):
    from opentelemetry import metrics, trace
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    trace.set_tracer_provider(TracerProvider())
    trace.get_tracer_provider().add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())]))

# Where the application is loaded before the fork, the workers inherit an agent that is already running.
with psycopg.connect(os.environ["DSN"], autocommit=True) as start_up:
    start_up.execute("VALUES (%s)", (os.getpid(),))


opening = threading.Lock()


@cache
def pool_of(_pid):
    return ConnectionPool(os.environ["DSN"], min_size=1, name="main", open=True)


def work(_item=None):
    with opening:
        pool = pool_of(os.getpid())
    with pool.connection() as connection:
        connection.execute("SELECT pg_sleep(0.01)")
    return str(os.getpid())


def wsgi(_environ, start_response):
    start_response("200 OK", [])
    return [work().encode()]


async def asgi(scope, _receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": work().encode()})
