"""Backends that suit any provider, because they use only `Tracer` and `Meter`."""
