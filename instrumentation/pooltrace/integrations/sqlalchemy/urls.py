"""Keeps a password out of a pool's name and address, where SQLAlchemy has misread the URL.

It ends the password at the first "@". With a "?" later on, the rest of the password becomes the host, and
the true host is dropped as an option without a value. Only the URL's text shows that this has happened.
"""

import re
from typing import Any

from sqlalchemy.engine import url as urls

from pooltrace.integrations.sqlalchemy.hooking import around
from pooltrace.model.targets import withhold

_OPTION_WITH_AT = re.compile(r"(?<=[?&])\w+=[^&@]*@[^&@/:]*(?=&|$)")  # Such as options=user@realm.


def _parsed(text: Any, _text: Any, url: Any, error: BaseException | None) -> None:
    if error is None and url.password is not None:
        rest = text.partition("://")[2].partition(":")[2].partition("@")[2]
        if "@" in (_OPTION_WITH_AT.sub("", rest) if url.database else rest):
            withhold(url.host, url.database)


def distrust(url: Any) -> None:
    """For a URL that was parsed before the agent came: this is how a misread one usually looks."""
    if url.password is not None and url.port is None and not url.database:
        withhold(url.host, None)


def install() -> None:
    around(urls, "_parse_url", lambda text: text, _parsed)
