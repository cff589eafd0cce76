"""psycopg 3."""

from pooltrace.integrations.integration import Integration, lazy

PSYCOPG = Integration(
    module="psycopg",
    install=lazy("pooltrace.integrations.psycopg.driver:install"),
    distributions=("psycopg",),
    floor="3.2",
    private_names={
        "psycopg:Connection": ("_num_transactions", "_pipeline", "_tpc"),
        "psycopg:Cursor": ("_conn", "_pos", "_row_factory", "_rowcount"),
        "psycopg:Pipeline": ("_conn",),
        "psycopg:Transaction": ("_conn", "_outer_transaction"),
        "psycopg.sql:Composable": ("_obj",),
    },
    optional_names=("_connect_attempt",),
    error_code=lambda error: getattr(error, "sqlstate", None),
    session_of=lazy("pooltrace.integrations.psycopg.driver:session_of"),
    official_instrumentor="psycopg",
)
