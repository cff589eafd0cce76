import asyncio
import contextlib
import time

import asyncpg


def test_every_timeout_is_counted_and_the_holders_are_listed_a_few_times(agent, postgres):
    async def wait(pool):
        with contextlib.suppress(asyncio.TimeoutError):
            await pool.acquire(timeout=0.05)

    async def storm():
        async with asyncpg.create_pool(postgres.dsn, min_size=10, max_size=10) as pool:
            held = [await pool.acquire() for _ in range(10)]
            start = time.monotonic()
            await asyncio.gather(*[wait(pool) for _ in range(5000)])
            seconds = time.monotonic() - start
            for connection in held:
                await pool.release(connection)
        return seconds

    seconds = asyncio.run(storm())
    failed = [span for span in agent.spans("acquire") if span.status_code == "ERROR"]
    assert len(failed) == agent.value("db.client.connection.timeouts") == 5000
    assert agent.value("pooltrace.agent.dropped") == 0
    assert all(span.attributes["pooltrace.pool.used"] == 10 for span in failed)
    listed = [len(span.events) for span in failed if span.events]
    assert set(listed) == {10}
    assert len(listed) <= 20 * (int(seconds) + 1)
