"""asyncio and uvloop: event loops, deadlines, and who awaits a task."""

import sys

from pooltrace.integrations.integration import Integration, lazy

_PRIVATE_NAMES: dict[str, tuple[str, ...]] = {
    "asyncio": ("_get_running_loop",),
    "asyncio:Task": ("_asyncio_future_blocking", "_callbacks", "_fut_waiter"),
    "asyncio.tasks:_GatheringFuture": ("_children",),
}
_WAIT_FOR = {"asyncio.tasks": ("_cancel_and_wait",)}
_TIMEOUTS = {
    "asyncio:Timeout": ("_on_timeout", "_task"),
    "asyncio:TaskGroup": ("_abort", "_parent_task", "_tasks"),
}

ASYNCIO = Integration(
    module="asyncio",
    install=lazy("pooltrace.integrations.concurrency.deadlines:install"),
    private_names={
        **_PRIVATE_NAMES,
        **(_WAIT_FOR if sys.version_info < (3, 12) else {}),
        **(_TIMEOUTS if sys.version_info >= (3, 11) else {}),
    },
    # Where this version of Python has no use for them.
    optional_names=tuple(name for names in (*_WAIT_FOR.values(), *_TIMEOUTS.values()) for name in names),
    is_database=False,
)
