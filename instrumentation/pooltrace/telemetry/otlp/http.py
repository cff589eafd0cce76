"""OTLP over HTTP, with the exporter's session, adapters and TLS settings but connections of our own."""

import gzip
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from functools import partial
from importlib import import_module
from typing import Any, TypeVar

import urllib3

from pooltrace.runtime.realtime import time
from pooltrace.telemetry.otlp.connections import guard_connections
from pooltrace.telemetry.otlp.endpoint import Outcome, Reply

_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "none": bytes,
    "gzip": partial(gzip.compress, compresslevel=6, mtime=0),
    "deflate": zlib.compress,
}
_TRY_LATER = (408, 429, 502, 503, 504)
_TOO_LARGE = 413
_MOST_HOSTS = 10

T = TypeVar("T")
Response = tuple[int, Mapping[str, str], bytes]


def _shallow_copy(original: T) -> T:
    """`copy.copy` goes through the pickling methods of requests, which drop a subclass's attributes."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original))
    return twin


def _without_connections(manager: Any) -> Any:
    twin = _shallow_copy(manager)
    twin.pools = type(manager.pools)(_MOST_HOSTS, dispose_func=lambda pool: pool.close())
    return guard_connections(twin)


def _is_as_shipped(part: object, expected: type, *methods: str) -> bool:
    scopes = [getattr(getattr(part, name, None), "__globals__", {}) for name in methods]
    return type(part) is expected and all(scope.get("__name__") == expected.__module__ for scope in scopes)


class SessionClient:
    def __init__(
        self, session: Any, url: str, headers: Mapping[str, str], tls: Mapping[str, Any], redirects: bool
    ) -> None:
        self._requests = import_module("requests")  # Newer exporters can do without it.
        self._session = _shallow_copy(session)
        self._copied_adapters: list[Any] = []
        self._session.adapters = type(session.adapters)(
            (prefix, self._own_adapter(adapter)) for prefix, adapter in session.adapters.items()
        )
        self._url, self._headers, self._tls = url, headers, tls
        self._redirects = redirects
        self._made_shortcut: Callable[..., Any] | None = None
        self._shortcut_for: object = None

    def _own_adapter(self, adapter: Any) -> Any:
        if not isinstance(adapter, self._requests.adapters.HTTPAdapter) or not hasattr(
            adapter, "poolmanager"
        ):
            return adapter  # We cannot tell where it keeps its connections, so it is shared.
        twin: Any = _shallow_copy(adapter)
        twin.poolmanager = _without_connections(adapter.poolmanager)
        twin.proxy_manager = {}
        for_proxy = twin.proxy_manager_for
        twin.proxy_manager_for = lambda *args, **kwargs: guard_connections(for_proxy(*args, **kwargs))
        self._copied_adapters.append(twin)
        return twin

    def post(self, body: bytes, timeout: float) -> Response:
        if (shortcut := self._shortcut()) is not None:
            answer = shortcut(body=body, timeout=timeout)
            if not answer.get_redirect_location():
                return answer.status, answer.headers, answer.data or b""
        options = {"headers": self._headers, "timeout": timeout, "allow_redirects": self._redirects}
        response = self._session.post(self._url, data=body, **options, **self._tls)
        return response.status_code, response.headers, response.content or b""

    def _shortcut(self) -> Callable[..., Any] | None:
        """Two thirds of a request's cost is in requests, whose work is the same for a plain session."""
        headers = dict(self._session.headers), dict(self._headers)  # An application may rotate a token there.
        if headers != self._shortcut_for:
            self._made_shortcut, self._shortcut_for = self._make_shortcut(), headers
        return self._made_shortcut

    def _make_shortcut(self) -> Callable[..., Any] | None:
        session, requests = self._session, self._requests
        adapter = session.get_adapter(self._url)
        is_plain = (
            _is_as_shipped(session, requests.Session, "post", "request", "prepare_request", "send")
            and _is_as_shipped(
                adapter, requests.adapters.HTTPAdapter, "send", "get_connection_with_tls_context"
            )
            and not (session.auth or session.cookies or any(session.hooks.values()))
        )
        if not is_plain:
            return None
        request = session.prepare_request(requests.Request("POST", self._url, self._headers))
        tls = self._tls.get("verify"), self._tls.get("cert")
        merged = session.merge_environment_settings(self._url, {}, None, *tls)
        if requests.utils.select_proxy(self._url, merged["proxies"]):
            return None
        pool = adapter.get_connection_with_tls_context(request, merged["verify"], cert=merged["cert"])
        adapter.cert_verify(pool, request.url, merged["verify"], merged["cert"])
        headers = {name: value for name, value in request.headers.items() if name != "Content-Length"}
        options = {"headers": headers, "retries": adapter.max_retries, "redirect": False}
        return partial(pool.urlopen, "POST", request.path_url, assert_same_host=False, **options)

    def close(self) -> None:
        self._shortcut_for = None
        for adapter in self._copied_adapters:
            self._requests.adapters.HTTPAdapter.close(
                adapter
            )  # A subclass's might close what we share with it.


class PoolClient:
    def __init__(self, manager: Any, url: str, headers: Mapping[str, str]) -> None:
        self._manager = _without_connections(manager)
        self._url, self._headers = url, headers

    def post(self, body: bytes, timeout: float) -> Response:
        response = self._manager.request("POST", self._url, headers=self._headers, body=body, timeout=timeout)
        return response.status, response.headers, response.data or b""

    def close(self) -> None:
        self._manager.clear()


class HttpTransport:
    def __init__(self, client: SessionClient | PoolClient, compression: str) -> None:
        self._client = client
        self._compress = _COMPRESSORS[compression]

    def post(self, request: bytes, timeout: float) -> Reply:
        body, deadline = self._compress(request), time.monotonic() + timeout
        for _ in range(2):  # The first failure may be only that of a connection that has gone stale.
            with suppress(OSError, urllib3.exceptions.HTTPError):
                return _reply(*self._client.post(body, timeout))
            if (timeout := deadline - time.monotonic()) <= 0:
                break
        return Reply(Outcome.TRY_LATER)

    def pause(self) -> None:
        """The connections stay open, since each checks its descriptor before it is used again."""

    def close(self) -> None:
        self._client.close()


def _reply(status: int, headers: Mapping[str, str], body: bytes) -> Reply:
    if 200 <= status < 300:
        return Reply(Outcome.ACCEPTED, body)
    if status in _TRY_LATER:
        return Reply(Outcome.TRY_LATER, retry_after=_retry_after(headers.get("Retry-After", "").strip()))
    return Reply(Outcome.TOO_LARGE if status == _TOO_LARGE else Outcome.REJECTED)


def _retry_after(header: str) -> float | None:
    try:
        return (
            float(header) if header[:1].isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
        )
    except ValueError:
        return None
