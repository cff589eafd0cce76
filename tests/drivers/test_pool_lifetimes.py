"""Every driver's own pool, where it is older than the agent or one of several."""

from contextlib import ExitStack

import pytest

from pooltrace import PooltraceInstrumentor
from tests.contract.callers import two_callers
from tests.contract.driver_stacks import Aiomysql, Asyncpg, Psycopg2
from tests.drivers.observed import idle_and_used, statements
from tests.support.agent import POOL


@pytest.fixture(params=[Asyncpg, Psycopg2, Aiomysql])
def open_pool(request):
    database = request.getfixturevalue("mysql_shop" if request.param.server == "mysql" else "shop")
    with ExitStack() as cleanup:

        def opened():
            caller, _ = cleanup.enter_context(two_callers(request.param()))
            caller.open(database, 20, True)
            cleanup.callback(caller.close)
            return caller

        yield opened


def test_a_connection_borrowed_before_the_agent_came(agent, open_pool):
    caller = open_pool()
    PooltraceInstrumentor().uninstrument()
    handle = caller.borrow()
    PooltraceInstrumentor().instrument(
        tracer_provider=agent.tracer_provider, meter_provider=agent.meter_provider
    )
    caller.give_back(handle)
    assert (idle_and_used(agent), statements(agent)) == ((1, 0), [])

    handle = caller.borrow()
    caller.execute(handle, "select 1", ())
    assert idle_and_used(agent) == (0, 1)
    caller.give_back(handle)
    assert agent.span("execute").parent_span_id == agent.span("lease").span_id


def test_three_pools_on_one_address_and_three_requests_stay_apart(agent, open_pool):
    requests = []
    for caller in [open_pool() for _ in range(3)]:
        with agent.request("request") as request:
            requests.append(f"{request.get_span_context().span_id:016x}")
            handle = caller.borrow()
            caller.execute(handle, "select 1", ())
            caller.give_back(handle)
    assert [span.parent_span_id for span in agent.spans("execute")] == requests
    assert len({span.attributes[POOL] for span in agent.spans("execute")}) == 3
    assert idle_and_used(agent) == (3, 0)
