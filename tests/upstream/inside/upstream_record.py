"""Runs inside a library's test process, and writes down outcomes and the agent's log as they come."""

import json
import logging
import os
from pathlib import Path

FOLDER = Path(os.environ["UPSTREAM_RECORDS"])


def record(test, outcome):
    with (FOLDER / "outcomes.jsonl").open("a") as outcomes:
        print(json.dumps([test, outcome]), file=outcomes)


class AgentLog(logging.Handler):
    """Test runners capture logs and standard error, and would hide what the agent says."""

    def emit(self, entry):
        with (FOLDER / "agent.log").open("a") as log:
            print(entry.getMessage(), file=log)


logging.getLogger("pooltrace").addHandler(AgentLog(logging.WARNING))
