"""psycopg2 and its pools."""
