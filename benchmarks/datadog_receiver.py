"""Stands where ddtrace expects its agent, on loopback, and counts the spans it is sent."""

from tests.agents.sink import Sink


class DatadogReceiver(Sink):
    @property
    def http_endpoint(self):
        return f"http://{self.address}"

    def take_span_count(self):
        import msgpack

        bodies, self.requests = self.bodies("/v0.4/traces"), []
        return sum(len(trace) for body in bodies for trace in msgpack.unpackb(body))
