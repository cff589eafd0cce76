"""Nothing is wrong, or too little to matter. This is the verdict when no rule finds a cause."""

from pooltrace.diagnosis import thresholds as limit
from pooltrace.diagnosis.causes.common import Explanation
from pooltrace.diagnosis.figures import counted, duration, percent
from pooltrace.diagnosis.history import History
from pooltrace.diagnosis.totals import PeriodTotals, share

NAME = "healthy"


def explain(history: History, totals: PeriodTotals) -> Explanation:
    evidence = [
        f"{counted(totals.statements, 'statement')} took {duration(totals.database)} in the database."
    ]
    if history.max_size:
        evidence.append(f"At most {history.most_used} of {history.max_size} connections were in use at once.")
    if (
        history.pooled
        and totals.long_idle >= limit.LEAST_HARM
        and share(totals.long_idle, totals.held) >= limit.MOST
    ):
        evidence.append(
            f"Borrowed connections were idle {percent(totals.idle, totals.held)} of the time. "
            "That will matter once callers wait."
        )
    return Explanation("Nothing to fix", evidence, "No need.", "Nothing, at this load.")
