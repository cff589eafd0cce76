"""What can be wrong with a pool, in a file for each cause.

A cause's file has its `NAME`, its `explain`, and any rule of its own: a function that takes a `Case` and
returns a `Finding` or None. A new cause also needs its place in the order in `rules.py`, and a line in
`diagnosis/explain.py`.
"""
