"""Pools, leases, connections and their time, written once for every library. It imports no driver and no SDK.

Hooks call the objects in `events/`, which keep only what a hook must know at once, and append everything
else to the journal. The objects in `reducer/` own the numbers, and change only as the journal is reduced.
"""
