"""mysqlclient."""

from pooltrace.hooks.integration import Integration, lazy
from pooltrace.hooks.mysql_errors import error_code

MYSQLCLIENT = Integration(
    module="MySQLdb",
    install=lazy("pooltrace.hooks.mysqlclient:install"),
    distributions=("mysqlclient",),
    floor="2.2.4",
    private_names={"MySQLdb.cursors:Cursor": ("_result", "_rows")},
    error_code=error_code,
    session_of=lazy("pooltrace.hooks.mysqlclient:hooks.session_of"),
    official_instrumentor="mysqlclient",
)
