"""Chooses how spans leave, and changes its mind when the application changes its set-up."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from opentelemetry import trace

from pooltrace import __version__, settings
from pooltrace.telemetry import names, own_export, sdk_insides
from pooltrace.telemetry.direct_spans import DirectSpans
from pooltrace.telemetry.public_api import ApiSpans
from pooltrace.telemetry.replay import replay
from pooltrace.telemetry.sampling import NEVER, Sampling
from pooltrace.telemetry.sdk_insides import NotStock, TracerParts
from pooltrace.worker import Worker

_ON_REQUEST_ONLY = float("inf")


class SpanWays:
    def __init__(self, explicit: Any, relay: sdk_insides.FlushRelay, before_sending: Callable[[], None]):
        self._explicit = explicit
        self._relay = relay
        self._before_sending = before_sending
        self._provider: Any = self  # The application's, or None; this stands for "not looked yet".
        self._own_provider: Any = None
        self._tracer: trace.Tracer | None = None
        self._flusher: Worker | None = None
        self._relayed = self._shut_down = False
        self.way: DirectSpans | ApiSpans | None = None
        self.sampling: Sampling | None = NEVER  # None where only the provider's sampler can tell.
        self.explanation = ""

    def watched(self) -> list[tuple[object, str]]:
        """Where the application's provider will appear."""
        return [(trace, "_TRACER_PROVIDER")] if self._provider is None else []

    def choose(self) -> None:
        provider = self._explicit or trace.get_tracer_provider()
        if isinstance(provider, trace.ProxyTracerProvider):
            provider = None
        if provider is not self._provider:
            self._provider = provider
            self._tracer = None if provider is None else self._tracer_from(provider)
            if provider is None:
                self._choose_own()
            else:
                own_export.other_provider = provider
        if self._shut_down:
            self.way, self.sampling, self.explanation = None, NEVER, "off: the provider has shut down"
        elif provider is not None:
            try:
                self._go_direct(lambda: sdk_insides.tracer_parts(provider, self._tracer))
            except NotStock as reason:
                self._go_public(str(reason))

    def _choose_own(self) -> None:
        if not (exporters := own_export.make_exporters("traces")):
            self.explanation = "off: no provider, and no exporter is configured"
            return
        try:
            self._go_direct(lambda: own_export.tracer_parts(exporters))
        except NotStock as reason:
            self._own_provider = own_export.tracer_provider(exporters)
            self._tracer = self._tracer_from(self._own_provider)
            self._go_public(str(reason))

    @staticmethod
    def _tracer_from(provider: Any) -> Any:
        return provider.get_tracer(names.SCOPE, __version__, names.SCHEMA_URL)

    def _go_direct(self, inspect: Callable[[], TracerParts]) -> None:
        if settings.current.export == "api":
            raise NotStock("POOLTRACE_EXPORT=api")
        parts = inspect()
        if isinstance(self.way, DirectSpans) and self.way.parts[:-1] == parts[:-1]:
            return
        try:
            self.way = DirectSpans(parts, self._before_sending)
        except (AttributeError, TypeError) as error:
            raise NotStock(f"this exporter's insides are not recognised ({error})") from None
        self.sampling = parts.sampling
        self.explanation = "direct: " + (
            "the SDK has stock parts" if self._provider else "there is no provider"
        )
        if self._provider is not None:
            sdk_insides.set_relay(self._provider, self._relay)
            self._relayed = True

    def _go_public(self, reason: str) -> None:
        self.explanation = f"public API: {reason}"
        if isinstance(self.way, ApiSpans) and self.way.tracer is self._tracer:
            return
        assert self._tracer is not None
        self.way = ApiSpans(self._tracer)
        self.sampling = None
        with suppress(NotStock, AttributeError):
            self.sampling = sdk_insides.sampling_of(self._tracer.sampler)  # type: ignore[attr-defined]
        if self._flusher is None:
            self._flusher = Worker("flush", _ON_REQUEST_ONLY, self._flush_provider)

    def _flush_provider(self) -> None:
        getattr(self._provider or self._own_provider, "force_flush", tuple)()

    def hand_over(self, earlier: object) -> None:
        """Pass what an earlier way has not sent on to the current one."""
        if isinstance(earlier, DirectSpans) and earlier is not self.way:
            chunks = earlier.retire()
            if isinstance(self.way, DirectSpans):
                for chunk in chunks:
                    self.way.buffer(*chunk)
            elif isinstance(self.way, ApiSpans):
                replay(b"".join(encoded for encoded, _ in chunks), self.way.tracer)

    def flush(self, providers_too: bool) -> list[threading.Event]:
        """`providers_too` is for exits at which the application's provider will not flush itself."""
        if isinstance(self.way, DirectSpans):
            return [self.way.flush()]
        if self._flusher is not None and (providers_too or self._provider is None):
            return [self._flusher.run_soon()]
        return []

    def shut_down(self) -> None:
        self._shut_down = True

    def stop(self) -> None:
        if isinstance(self.way, DirectSpans):
            self.way.retire()
        if self._flusher is not None:
            self._flusher.stop()
        if self._relayed:
            sdk_insides.set_relay(self._provider, None)
