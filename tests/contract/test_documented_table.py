from pathlib import Path

from tests.contract.stack import WITH_POOL
from tests.contract.stacks import STACKS


def table():
    rows = [("Stack", *WITH_POOL), ("---",) * (1 + len(WITH_POOL))]
    rows += [
        (stack.name, *("yes" if phase in stack.phases else "no" for phase in WITH_POOL)) for stack in STACKS
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def test_the_manual_lists_the_phases_that_the_contract_asserts():
    assert f"\n\n{table()}\n\n" in (Path(__file__).parents[2] / "docs/stacks.md").read_text(), table()
