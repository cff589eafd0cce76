"""What outlives a pipeline: instruments, which a provider cannot remove, and the slots of forked children."""

from typing import TYPE_CHECKING

from pooltrace.telemetry.forks import job_imports
from pooltrace.telemetry.forks.slots import Slots

if TYPE_CHECKING:  # It imports the SDK, which has to wait.
    from pooltrace.telemetry.instruments import Instruments


class ProcessState:
    def __init__(self) -> None:
        self.slots = Slots()
        self.instruments: dict[int, Instruments] = {}  # By the provider's id: Logfire's has no hash.
        self._job_imports: list[str] = []

    def before_fork(self) -> None:
        if slot := self.slots.before_fork():
            self._job_imports = job_imports.wanted(slot)

    def after_fork_in_parent(self) -> None:
        self.slots.after_fork_in_parent()
        # Not before the fork: a module may register fork handlers, of which only half would then run.
        job_imports.load(self._job_imports)

    def after_fork_in_child(self) -> None:
        self.slots.after_fork_in_child()
        self._job_imports = []
        for instruments in list(self.instruments.values()):
            instruments.after_fork()
