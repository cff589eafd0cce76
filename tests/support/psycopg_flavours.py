"""psycopg's sync and async classes behind one blocking interface, so that each test is written once."""

import asyncio
import inspect

import psycopg
import psycopg_pool
import pytest

from pooltrace.model.scopes import UNTRACED, scope


class Blocking:
    """Runs an async object's coroutines to their end."""

    def __init__(self, target, loop):
        vars(self).update(target=target, _loop=loop)

    def _settle(self, value):
        if inspect.isawaitable(value):
            value = self._loop.run_until_complete(value)
        needs_loop = callable(value) or hasattr(value, "__aenter__") or hasattr(value, "__aiter__")
        return Blocking(value, self._loop) if needs_loop or "Async" in type(value).__name__ else value

    def __getattr__(self, name):
        return self._settle(getattr(self.target, name))

    def __call__(self, *args, **kwargs):
        args = [getattr(each, "target", each) for each in args]
        kwargs = {name: getattr(each, "target", each) for name, each in kwargs.items()}

        async def inside_the_loop():
            result = self.target(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        return self._settle(inside_the_loop())

    def __enter__(self):
        return self._settle(self.target.__aenter__())

    def __exit__(self, *exception):
        return self._settle(self.target.__aexit__(*exception))

    def __iter__(self):
        return Blocking(aiter(self.target), self._loop)

    def __next__(self):
        try:
            return self._settle(anext(self.target))
        except StopAsyncIteration:
            raise StopIteration from None


class Flavour:
    def __init__(self, dsn, loop):
        self.dsn = dsn
        self.loop = loop
        self._opened = []

    def named(self, module, name):
        """The class of that name, or its async twin."""
        return (
            getattr(module, name)
            if self.loop is None
            else Blocking(getattr(module, f"Async{name}"), self.loop)
        )

    def connect(self, dsn=None, **options):
        self._opened.append(self.named(psycopg, "Connection").connect(dsn or self.dsn, **options))
        return self._opened[-1]

    def pool(self, kind="ConnectionPool", dsn=None, wait=True, **options):
        if kind == "ConnectionPool":
            options.setdefault("min_size", 1)
        self._opened.append(pool := self.named(psycopg_pool, kind)(dsn or self.dsn, open=False, **options))
        pool.open(wait=wait and kind == "ConnectionPool")
        return pool

    def callback(self, sql):
        """A pool callback that runs one statement."""

        def run(connection):
            connection.execute(sql)
            connection.commit()

        async def await_run(connection):
            await connection.execute(sql)
            await connection.commit()

        return run if self.loop is None else await_run

    def pause(self, seconds):
        """Lets an async pool's workers run too."""
        (self.loop.run_until_complete if self.loop else asyncio.run)(asyncio.sleep(seconds))

    def close(self):
        for opened in reversed(self._opened):
            opened.close()


@pytest.fixture(params=["sync", "async"])
def flavour(request, agent, postgres):
    loop = asyncio.new_event_loop() if request.param == "async" else None
    yield (made := Flavour(postgres.dsn, loop))
    made.close()
    if loop is not None:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


def administer(postgres, sql, parameters=None):
    """Runs SQL that the agent does not see, and returns the rows."""
    token = scope.set(UNTRACED)
    try:
        with psycopg.connect(postgres.dsn, autocommit=True) as connection:
            cursor = connection.execute(sql, parameters)
            return cursor.fetchall() if cursor.description else None
    finally:
        scope.reset(token)


def kill_backend(postgres, backend_id):
    administer(postgres, "SELECT pg_terminate_backend(%s, 5000)", (backend_id,))
