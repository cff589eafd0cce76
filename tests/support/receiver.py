"""A real OTLP receiver on loopback, over HTTP and gRPC, that keeps what it is sent and can misbehave."""

import contextlib
import gzip
import socket
import socketserver
import ssl
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from http.server import BaseHTTPRequestHandler

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.support.otlp import decode_points, decode_spans

HOST = "127.0.0.1"
GRPC_SERVICES = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
}
DECOMPRESSORS = {"identity": bytes, "gzip": gzip.decompress, "deflate": zlib.decompress}


@dataclass
class Request:
    signal: str  # traces, metrics or logs
    protocol: str  # http/protobuf or grpc
    headers: dict  # names in lower case
    body: bytes = field(repr=False)  # decompressed
    path: str
    status: int = 200  # what it was answered; 0 for no answer
    response: bytes = b""

    @cached_property
    def spans(self):
        return list(decode_spans(self.body)) if self.signal == "traces" else []

    @cached_property
    def points(self):
        return list(decode_points(self.body)) if self.signal == "metrics" else []


class Receiver:
    """`requests` holds every request from its arrival; spans and points come only from the accepted ones.

    Faults, settable at any time: `delay` (seconds before the answer), `status` (429, 503, ...),
    `mute` (read requests and never answer them), `max_bytes` (answer a larger request with 413) and
    `rejects` (report that many items of each accepted request as rejected).
    """

    def __init__(self, tls_files=None):
        """With `tls_files`, the paths of a certificate and its key, it speaks TLS."""
        self._tls_files = tls_files
        self._scheme = "https" if tls_files else "http"
        self.requests = []
        self.delay = 0.0
        self.status = 200
        self.mute = False
        self.max_bytes = None
        self.rejects = 0
        self._arrived = threading.Condition()
        self._stopped = threading.Event()
        self._http = self._grpc = None
        self._http_port = self._grpc_port = 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    @property
    def http_endpoint(self):
        return f"{self._scheme}://{HOST}:{self._http_port}"

    @property
    def grpc_endpoint(self):
        if not self._grpc_port:
            self._start_grpc()
        return f"{self._scheme}://{HOST}:{self._grpc_port}"

    def aim(self, protocol):
        """The variables that have a program export here, over "http" or "grpc"."""
        if protocol == "grpc":
            return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.grpc_endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": self.http_endpoint}

    def start(self):
        """Listen again after `stop()`, on the same ports."""
        if self._http is None:
            self._stopped = threading.Event()
            self._http = _HttpServer(self._http_port, self._receive, self._tls_files)
            self._http_port = self._http.server_address[1]
        if self._grpc is None and self._grpc_port:
            self._start_grpc()

    def stop(self):
        """Close the ports and every open connection."""
        self._stopped.set()
        if self._http is not None:
            self._http.stop()
        if self._grpc is not None:
            self._grpc.stop(grace=None).wait()
        self._http = self._grpc = None

    def spans(self):
        return [span for request in self._accepted() for span in request.spans]

    def history(self, metric_name, attributes=None):
        """Every point of a metric whose attributes include these, in order of arrival."""
        wanted = (attributes or {}).items()
        points = (point for request in self._accepted() for point in request.points)
        return [point for point in points if point.name == metric_name and wanted <= point.attributes.items()]

    def points(self, metric_name, attributes=None):
        """The latest point of each series, even of one that later exports no longer have."""
        in_time_order = sorted(self.history(metric_name, attributes), key=lambda point: point.time)
        return list({_series(point): point for point in in_time_order}.values())

    def total(self, metric_name, attributes=None):
        """The sum of the latest values; for a histogram, of the latest counts."""
        latest = self.points(metric_name, attributes)
        return sum(point.value if point.count is None else point.count for point in latest)

    def metric_names(self):
        return {point.name for request in self._accepted() for point in request.points}

    def wait_for(self, predicate, timeout=10.0):
        """Return `predicate()` once it is true, trying after each request; raise TimeoutError otherwise."""
        with self._arrived:
            if result := self._arrived.wait_for(predicate, timeout):
                return result
        raise TimeoutError(f"still waiting after {timeout} s and {len(self.requests)} requests")

    def clear(self):
        with self._arrived:
            self.requests.clear()

    def _accepted(self):
        with self._arrived:
            return [request for request in self.requests if request.status == 200]

    def _receive(self, request):
        stopped, delay = self._stopped, self.delay
        too_large = self.max_bytes is not None and len(request.body) > self.max_bytes
        request.status = 0 if self.mute else 413 if too_large else self.status
        if request.status == 200 and self.rejects:  # Every signal's response has the same layout.
            partly = ExportTraceServiceResponse(partial_success={"rejected_spans": self.rejects})
            request.response = partly.SerializeToString()
        with self._arrived:
            self.requests.append(request)
            self._arrived.notify_all()
        stopped.wait(delay if request.status else None)
        return request.status

    def _start_grpc(self):
        import grpc  # Its threads do not survive a fork, so only the tests that ask get them.

        refusals = {
            400: grpc.StatusCode.INVALID_ARGUMENT,
            401: grpc.StatusCode.UNAUTHENTICATED,
            403: grpc.StatusCode.PERMISSION_DENIED,
            429: grpc.StatusCode.RESOURCE_EXHAUSTED,
            500: grpc.StatusCode.INTERNAL,
        }

        def export(signal, body, context):
            headers = dict(context.invocation_metadata())
            request = Request(signal, "grpc", headers, body, f"/{GRPC_SERVICES[signal]}/Export")
            status = self._receive(request)
            if status == 413:  # In the words of the Collector's gRPC server.
                words = f"grpc: received message larger than max ({len(body)} vs. {self.max_bytes})"
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, words)
            if status != 200:
                context.abort(refusals.get(status, grpc.StatusCode.UNAVAILABLE), "refused by the test")
            return request.response

        handlers = [
            grpc.method_handlers_generic_handler(
                service, {"Export": grpc.unary_unary_rpc_method_handler(partial(export, signal))}
            )
            for signal, service in GRPC_SERVICES.items()
        ]
        self._grpc = grpc.server(ThreadPoolExecutor(32), handlers, options=[("grpc.so_reuseport", 0)])
        address = f"{HOST}:{self._grpc_port}"
        if self._tls_files:
            certificate, key = (path.read_bytes() for path in self._tls_files)
            self._grpc_port = self._grpc.add_secure_port(
                address, grpc.ssl_server_credentials([(key, certificate)])
            )
        else:
            self._grpc_port = self._grpc.add_insecure_port(address)
        self._grpc.start()


def _series(point):
    return repr((sorted(point.resource.items()), point.scope, sorted(point.attributes.items())))


class _HttpServer(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port, receive, tls_files):
        super().__init__((HOST, port), _HttpHandler)
        if tls_files:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls_files)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.receive = receive
        self._connections = set()
        threading.Thread(target=self.serve_forever, args=(0.02,), name="receiver", daemon=True).start()

    def process_request(self, request, client_address):
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self._connections.discard(request)
        super().close_request(request)

    def stop(self):
        self.shutdown()
        self.server_close()
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _HttpHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # Tests kill exporters in mid-request.
            super().handle()

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionResetError
        signal = self.path.rpartition("/v1/")[2]
        if signal not in GRPC_SERVICES:
            self.send_error(404)
            return
        body = DECOMPRESSORS[headers.get("content-encoding", "identity")](body)
        request = Request(signal, "http/protobuf", headers, body, self.path)
        status = self.server.receive(request)
        if not status:
            raise ConnectionResetError
        self.send_response(status)
        self.send_header("Content-Type", "application/x-protobuf")
        self.send_header("Content-Length", str(len(request.response)))
        self.end_headers()
        self.wfile.write(request.response)

    def log_message(self, *arguments):
        pass
