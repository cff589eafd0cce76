"""Callers wait for a full pool whose connections do quick work."""

from math import ceil

from pooltrace.diagnosis.causes.common import Case, Explanation, Finding, is_busy
from pooltrace.diagnosis.figures import duration, percent
from pooltrace.diagnosis.history import History
from pooltrace.diagnosis.totals import PeriodTotals, per

NAME = "pool_too_small"


def find(case: Case) -> Finding:
    """The last rule for a starved pool: with nothing else to blame, it is the size."""
    return case.finding(NAME)


def explain(history: History, totals: PeriodTotals) -> Explanation:
    hold = per(totals.held, totals.acquires - totals.timeouts)
    wanted = (totals.held + totals.waiting_for_returns + totals.timeouts * hold) / (totals.elapsed or 1)
    size = history.max_size or history.most_used
    target = max(size + 1, min(ceil(wanted), size + history.most_waiting))
    each = " in each process" if history.processes > 1 else ""
    evidence = [
        f"The connections did quick work: {duration(hold)} a borrow, "
        f"{percent(totals.database, totals.held)} of it in the database."
    ]
    if wanted > size:
        evidence.append(
            f"On average {wanted:.1f} callers wanted a connection{each}, and the pool has {size}."
        )
    else:
        evidence.append(f"The load came in bursts that needed more than the pool's {size}{each}.")
    advice = (
        f"Raise the maximum from {size} towards {target}{each}, in steps, while statements stay quick. "
        "The command pooltrace plan checks that the total fits the server."
    )
    for server in history.servers[:1]:
        room = server["max_connections"] - server["reserved_connections"]
        if target * history.processes > room:
            advice += f" This server has room for only {room} connections in all."
    answer = "Yes, if the server has capacity to spare."
    if is_busy(totals):
        answer = "Not by much: the process is short of CPU. Add processes first."
    elif not totals.probed:
        evidence.append("Short waits for one hot row look the same; POOLTRACE_SERVER_DSN would show them.")
    return Explanation("The pool is too small for this load", evidence, answer, advice)
