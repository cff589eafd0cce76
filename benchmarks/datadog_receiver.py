"""Stands where ddtrace expects its agent, on loopback, and counts the spans it is sent."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class DatadogReceiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.http_endpoint = f"http://127.0.0.1:{self.server_port}"
        self.bodies = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def take_span_count(self):
        import msgpack

        bodies, self.bodies = self.bodies, []
        return sum(len(trace) for body in bodies for trace in msgpack.unpackb(body))


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/v0.4/traces":
            self.server.bodies.append(body)
        self.send_response(200)
        self.send_header("Content-Length", "2")
        self.end_headers()
        self.wfile.write(b"{}")

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *arguments):
        pass
