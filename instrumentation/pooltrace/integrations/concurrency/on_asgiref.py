"""asgiref."""

from pooltrace.integrations.integration import Integration, lazy

ASGIREF = Integration(
    module="asgiref.sync",
    install=lazy("pooltrace.integrations.concurrency.asgiref:install"),
    distributions=("asgiref",),
    private_names={
        "asgiref.current_thread_executor": ("_WorkItem",),
        "asgiref.current_thread_executor:CurrentThreadExecutor": ("_broken",),
    },
    is_database=False,
)
