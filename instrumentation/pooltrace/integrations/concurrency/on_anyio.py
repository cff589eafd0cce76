"""anyio's worker threads on asyncio."""

from pooltrace.integrations.integration import Integration, lazy

ANYIO = Integration(
    module="anyio._backends._asyncio",
    install=lazy("pooltrace.integrations.concurrency.anyio:install"),
    distributions=("anyio",),
    passed_through=("starlette", "fastapi"),
    is_database=False,
)
