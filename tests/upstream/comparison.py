"""Compares a suite's bare run with its run under the agent, and tells flaky tests from new failures."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from tests.upstream.runs import run_suite
from tests.upstream.sources import CACHE

RERUNS = 2


@dataclass
class Comparison:
    ran: int  # Not skipped in the bare run.
    failing_bare: int
    spans: int
    new: list
    flaky: list
    unavoidable: dict  # The reason, by test.
    problems: list


def records_of(suite):
    return CACHE / "runs" / suite.name


def compare(suite):
    runs = []

    def run(name, with_agent):
        runs.append(run_suite(suite, records_of(suite) / name, with_agent))
        return runs[-1]

    bare, traced = run("bare", False), run("agent", True)
    # A test that is skipped or never reached under the agent counts as failing.
    lost = bare.having("passed") - traced.having("passed")
    lost |= traced.having("failed") - bare.having("failed")
    unavoidable = {
        test: reason
        for pattern, reason in suite.library.unavoidable.items()
        for test in sorted(lost)
        if fnmatchcase(test, f"*{pattern}")
    }
    suspects = lost - unavoidable.keys()
    # The whole suite runs again, because a test alone may pass where it fails after the others.
    new = set(suspects)
    for attempt in range(1, RERUNS + 1):
        if new:
            new -= run(f"agent-again-{attempt}", True).having("passed")
    if new:
        new -= run("bare-again", False).having("failed")
    return Comparison(
        ran=len(bare.having("passed", "failed")),
        failing_bare=len(bare.having("failed")),
        spans=traced.spans,
        new=sorted(new),
        flaky=sorted(suspects - new),
        unavoidable=unavoidable,
        problems=[f"{run.log.parent.name}: {problem}" for run in runs for problem in run.problems],
    )
