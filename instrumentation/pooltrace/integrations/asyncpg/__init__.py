"""asyncpg and its pool."""
