"""psycopg2 and its pools."""

from pooltrace.integrations.integration import Integration, lazy

_DISTRIBUTIONS, _FLOOR = ("psycopg2", "psycopg2-binary"), "2.9.9"

PSYCOPG2 = Integration(
    module="psycopg2",
    install=lazy("pooltrace.integrations.psycopg2.driver:install"),
    distributions=_DISTRIBUTIONS,
    floor=_FLOOR,
    private_names={"psycopg2": ("_connect", "_psycopg"), "psycopg2.sql:Composable": ("_wrapped",)},
    error_code=lambda error: getattr(error, "pgcode", None),
    session_of=lazy("pooltrace.integrations.psycopg2.driver:measured_session_of"),
    official_instrumentor="psycopg2",
)
PSYCOPG2_POOL = Integration(
    module="psycopg2.pool",
    install=lazy("pooltrace.integrations.psycopg2.pool:install"),
    distributions=_DISTRIBUTIONS,
    floor=_FLOOR,
    private_names={
        "psycopg2.pool:AbstractConnectionPool": ("_args", "_connect", "_kwargs", "_pool", "_rused", "_used")
    },
    requires=("psycopg2",),
)
