"""mysqlclient."""

from pooltrace.integrations.integration import Integration, lazy
from pooltrace.integrations.mysql.errors import error_code

MYSQLCLIENT = Integration(
    module="MySQLdb",
    install=lazy("pooltrace.integrations.mysql.mysqlclient:install"),
    distributions=("mysqlclient",),
    floor="2.2.4",
    private_names={"MySQLdb.cursors:Cursor": ("_result", "_rows")},
    error_code=error_code,
    session_of=lazy("pooltrace.integrations.mysql.mysqlclient:hooks.session_of"),
    official_instrumentor="mysqlclient",
)
