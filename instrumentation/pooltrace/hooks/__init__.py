"""Only `pool_workers` still imports from here."""
