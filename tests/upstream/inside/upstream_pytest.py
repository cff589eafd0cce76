"""A pytest plugin: leaves out the tests that could reach another server, and records the rest."""

import json
import os
from fnmatch import fnmatchcase

import pytest
from upstream_record import record


@pytest.hookimpl(trylast=True)  # SQLAlchemy's plugin rebuilds the list of tests.
def pytest_collection_modifyitems(config, items):
    for pattern in json.loads(os.environ["UPSTREAM_LEFT_OUT"]):
        matching = [item for item in items if fnmatchcase(item.nodeid, f"*{pattern}*")]
        if not matching:
            raise pytest.UsageError(f"no test matches {pattern}: if it was renamed, it must not run either")
        items[:] = [item for item in items if item not in matching]
        config.hook.pytest_deselected(items=matching)


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        record(report.nodeid, report.outcome)
