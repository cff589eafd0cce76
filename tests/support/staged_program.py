"""A program that knows nothing of the agent, with a staged wait, query and idle hold."""

from pooltrace.telemetry.catalogue import METRICS
from tests.support.agent import lasted

STAGED = """
import atexit, os, threading, time
atexit.register(lambda: pool.close())  # Registered first, so the last pool is open until the very end.
from psycopg_pool import ConnectionPool

def wait_then_roll_back():
    connection = pool.getconn()
    connection.execute("VALUES (1)")
    connection.rollback()
    pool.putconn(connection)

with ConnectionPool(os.environ["DSN"], min_size=1, name="staged") as pool:
    pool.wait()
    with pool.connection() as connection:
        waiter = threading.Thread(target=wait_then_roll_back)
        waiter.start()
        while not pool.get_stats()["requests_waiting"]:
            time.sleep(0.001)
        time.sleep(0.3)
        connection.execute("SELECT pg_sleep(0.6)").fetchall()
    waiter.join()
pool = ConnectionPool(os.environ["DSN"], min_size=1, max_size=2, name="left open", open=True)
pool.wait()
"""

_OF_OTHER_FEATURES = ("pooltrace.executor.", "pooltrace.event_loop.", "pooltrace.server.")


def assert_staged_telemetry(receiver):
    spans = receiver.spans()
    longest = {}
    for span in spans:
        phase = span.attributes["pooltrace.phase"]
        longest[phase] = max(span.duration, longest.get(phase, 0))
    assert set(longest) == {"acquire", "connect", "lease", "execute", "read", "commit", "rollback", "release"}
    assert lasted(longest["acquire"], 0.9)
    assert lasted(longest["execute"], 0.6)
    assert receiver.metric_names() == {
        each.name for each in METRICS if not each.name.startswith(_OF_OTHER_FEATURES)
    }
    for activity, staged in (("pool_wait", 0.9), ("execute", 0.6), ("idle_held", 0.3)):
        assert lasted(receiver.total("pooltrace.time", {"pooltrace.activity": activity}), staged)
    assert receiver.total("db.client.connection.max") == 2
    assert receiver.total("pooltrace.agent.errors") == receiver.total("pooltrace.agent.dropped") == 0
    identities = {
        each.resource["service.instance.id"] for each in (*spans, *receiver.points("pooltrace.time"))
    }
    assert len(identities) == 1
