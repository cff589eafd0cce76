"""Pools, leases, phases and error kinds, written once for every library. No driver and no SDK is imported.

The hot paths take no lock. Each connection's state has one writer at a time, and shared totals change
in single `+=` statements, within which CPython does not switch threads.
"""
