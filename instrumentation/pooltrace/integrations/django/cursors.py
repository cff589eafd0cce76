"""Django's statements on a driver that we do not hook. Patched only once such a connection is seen."""

import functools
from typing import Any

from django.db.backends.base.base import NO_DB_ALIAS, BaseDatabaseWrapper  # type: ignore[import-untyped]
from django.db.backends.utils import CursorWrapper  # type: ignore[import-untyped]

from pooltrace.integrations.common import any_driver
from pooltrace.integrations.common.hooking import Function, around, before, patch, surrounded
from pooltrace.model.activities import IN_TRANSACTION
from pooltrace.model.events import active
from pooltrace.model.events.sessions import NO_BATCH, Call
from pooltrace.model.targets import Target, withhold


def target_of(database: Any) -> Target:
    settings = database.settings_dict
    if settings.get("PASSWORD") and not settings.get("NAME") and database.alias != NO_DB_ALIAS:
        withhold(
            settings.get("HOST"), None
        )  # What a URL's parser makes of a password with "@" and "?" or "#".
    return any_driver.target_of(
        database.vendor, *(settings.get(key) for key in ("HOST", "PORT", "NAME", "USER"))
    )


def _begin_execute(cursor: Any, sql: Any, param_list: Any = NO_BATCH) -> Call | None:
    session = active.tracker.sessions.get(id(cursor.db))
    if session is None or cursor.db.needs_rollback:  # Django refuses without sending anything.
        return None
    return session.begin_with(sql, cursor, param_list)


def _end_execute(call: Call, cursor: Any, _result: Any, error: BaseException | None) -> None:
    status = any_driver.transaction_status(cursor.db.connection, not cursor.db.autocommit)
    call.end(status, _driver_error(error))


def _begin_ending(database: Any, sql: str) -> Call | None:
    session = active.tracker.sessions.get(id(database))
    if session is None or session.status != IN_TRANSACTION:
        return None
    return session.begin(sql)


def _end_ending(call: Call, database: Any, _result: Any, error: BaseException | None) -> None:
    call.end(any_driver.transaction_status(database.connection, False), _driver_error(error))


def _driver_error(error: BaseException | None) -> BaseException | None:
    wrapped = type(error).__module__ == "django.db.utils"
    return error.__cause__ or error if error is not None and wrapped else error


def _fetch(_cursor: Any, fetch: Function, /, *args: Any, **kwargs: Any) -> Any:
    return fetch(*args, **kwargs)


_reader = any_driver.reader_for(lambda cursor: cursor.db)
_FETCHES = {
    "fetchone": surrounded(_fetch, _reader.begin, _reader.end_row),
    "fetchmany": surrounded(_fetch, _reader.begin, _reader.end_some),
    "fetchall": surrounded(_fetch, _reader.begin, _reader.end_all),
}


def _with_timed_fetches(original: Function) -> Function:
    """Django's cursor has no fetch methods of its own, and looks the driver's up for each call."""

    @functools.wraps(original)
    def look_up(cursor: Any, attr: str, /, *args: Any, **kwargs: Any) -> Any:
        found = original(cursor, attr, *args, **kwargs)
        if attr in _FETCHES and id(cursor.db) in active.tracker.sessions:
            return functools.partial(_FETCHES[attr], cursor, found)
        return found

    return look_up


def watch() -> None:
    around(CursorWrapper, "_execute", _begin_execute, _end_execute)
    around(CursorWrapper, "_executemany", _begin_execute, _end_execute)
    patch(CursorWrapper, "__getattr__", _with_timed_fetches)
    around(BaseDatabaseWrapper, "_commit", lambda database: _begin_ending(database, "COMMIT"), _end_ending)
    around(
        BaseDatabaseWrapper, "_rollback", lambda database: _begin_ending(database, "ROLLBACK"), _end_ending
    )
    before(BaseDatabaseWrapper, "_close", any_driver.forget)
