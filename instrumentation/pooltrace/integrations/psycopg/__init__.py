"""psycopg 3 and psycopg_pool."""
