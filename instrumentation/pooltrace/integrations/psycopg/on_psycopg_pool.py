"""psycopg 3's pool, which is also Django's."""

from pooltrace.integrations.integration import Integration, lazy

_METHODS = ("_check_connection", "_connect", "_shrink_pool")

PSYCOPG_POOL = Integration(
    module="psycopg_pool",
    install=lazy("pooltrace.integrations.psycopg.pool:install"),
    distributions=("psycopg_pool",),
    floor="3.2",
    private_names={
        # It sets `_expire_at` and `_pool` on its connections.
        "psycopg_pool:ConnectionPool": (*_METHODS, "_check", "_configure", "_expire_at", "_opened", "_pool"),
        "psycopg_pool:AsyncConnectionPool": _METHODS,
    },
    requires=("psycopg",),
)
