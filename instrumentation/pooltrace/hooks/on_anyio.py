"""anyio's worker threads on asyncio."""

from pooltrace.hooks.integration import Integration, lazy

ANYIO = Integration(
    module="anyio._backends._asyncio",
    install=lazy("pooltrace.hooks.anyio:install"),
    distributions=("anyio",),
    is_database=False,
)
