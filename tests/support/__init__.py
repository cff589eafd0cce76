"""Servers and receivers that the tests and benchmarks share."""
