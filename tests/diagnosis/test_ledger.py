from pooltrace.diagnosis.ledger import Ledger
from pooltrace.telemetry.records import Shape


def test_statements_in_one_pipeline_count_their_common_wait_once():
    shape = Shape("execute", None, {"pooltrace.pipelined": True}, name="SELECT")
    waited_together = [(shape, None, float(start), 10.0, 0.0, 7, None) for start in range(3)]
    on_another_connection = (shape, None, 8.0, 10.0, 0.0, 8, None)
    ledger = Ledger()
    ledger.add(shape, [*waited_together, on_another_connection])
    (usage,) = ledger.statements.values()
    assert (usage.count, usage.seconds) == (4, 12.0)
