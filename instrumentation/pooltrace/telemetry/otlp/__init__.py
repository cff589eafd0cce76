"""Sends OTLP requests to the endpoint of a configured exporter, over connections of our own."""
