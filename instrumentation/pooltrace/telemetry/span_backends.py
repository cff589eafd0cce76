"""Chooses the backend for spans, and changes it when the application changes its set-up."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from typing import Any, Protocol

from pooltrace import settings
from pooltrace.runtime.signal_masks import deaf_to_signals
from pooltrace.runtime.worker import Worker
from pooltrace.telemetry import names
from pooltrace.telemetry.api.spans import ApiSpans
from pooltrace.telemetry.delivery import Delivery
from pooltrace.telemetry.direct import tracing
from pooltrace.telemetry.direct.compat import RELEASE_FAULTS, UnsupportedSetup, explain
from pooltrace.telemetry.direct.context import ProviderSlot, global_providers, tracer_provider_slot
from pooltrace.telemetry.direct.queue_guard import QueueGuard
from pooltrace.telemetry.direct.tracing import FlushRelay, TracingSetup
from pooltrace.telemetry.records import Fields
from pooltrace.telemetry.sampling import NEVER, Sampling
from pooltrace.telemetry.standalone.providers import Standalone
from pooltrace.telemetry.upstream import Upstream
from pooltrace.version import __version__

_NOT_LOOKED_YET = object()


class BufferedSpans(Protocol):
    """The direct backend, whose code is imported only where it is used."""

    setup: TracingSetup

    def export_batch(self, records: Sequence[Fields]) -> None: ...
    def buffer(self, spans: Any) -> None: ...
    def flush(self) -> threading.Event: ...
    def retire(self) -> Any: ...


class SpanBackends:
    def __init__(self, explicit: Any, upstream: Upstream, standalone: Standalone) -> None:
        self._explicit = explicit
        self._upstream = upstream
        self._standalone = standalone
        self._given: Any = _NOT_LOOKED_YET  # The application's provider, or None.
        self._provider: Any = None  # The one in use, which may be our own.
        self._tracer: Any = None
        self._flusher: Worker | None = None
        self._queue_guard = QueueGuard(Delivery("spans", standalone.deliveries))
        self._relayed_from: Any = None
        self._direct_failure = ""
        self._shut_down = False
        self.current: BufferedSpans | ApiSpans | None = None
        self.sampling: Sampling | None = NEVER  # None where only the provider's sampler can tell.
        self.explanation = ""

    def watched(self) -> list[ProviderSlot]:
        return [tracer_provider_slot()] if self._given is None else []

    def choose(self) -> None:
        given = self._explicit or global_providers.tracer_provider
        if given is not self._given:
            self._given, self._direct_failure = given, ""
            if given is None:
                with deaf_to_signals():  # Exporters start threads too.
                    self._choose_own()
            else:
                self._use(given)
                self._standalone.other_provider = given
        if self._shut_down:
            self.current, self.sampling, self.explanation = None, NEVER, "off: the provider has shut down"
        elif given is not None:
            try:
                self._go_direct(partial(tracing.tracing_setup, given, self._tracer))
            except UnsupportedSetup as reason:
                self._go_public(str(reason))
        if isinstance(self.current, ApiSpans):
            self._queue_guard.cover(self._tracer, shared=given is not None)

    def _use(self, provider: Any) -> None:
        self._provider = provider
        self._tracer = provider.get_tracer(names.SCOPE, __version__, names.SCHEMA_URL)

    def _choose_own(self) -> None:
        standalone = self._standalone
        self.explanation = standalone.why_off()
        if standalone.file is not None:
            if (provider := standalone.file.provider("traces")) is not None:
                self._use(provider)
                try:
                    self._go_direct(self._setup_from_file)
                except UnsupportedSetup as reason:
                    standalone.send_spans_ourselves(self._tracer)
                    self._go_public(str(reason))
        elif exporters := standalone.exporters("traces"):
            try:
                self._go_direct(partial(standalone.tracing_setup, exporters))
            except UnsupportedSetup as reason:
                self._use(standalone.tracer_provider(exporters))
                self._go_public(str(reason))

    def _setup_from_file(self) -> TracingSetup:
        return tracing.tracing_setup(self._provider, self._tracer)._replace(
            resource=self._standalone.resource
        )

    def _go_direct(self, inspect: Callable[[], TracingSetup]) -> None:
        if settings.current.export == "api":
            raise UnsupportedSetup("POOLTRACE_EXPORT=api")
        if self._direct_failure:
            raise UnsupportedSetup(self._direct_failure)
        try:
            setup = inspect()
            if (direct := _buffered(self.current)) is not None and direct.setup.same_as(setup):
                return
            from pooltrace.telemetry.direct.spans import DirectSpans

            self.current = DirectSpans(
                setup, self._given is None, self._standalone.deliveries, self._upstream.catch_up
            )
        except RELEASE_FAULTS as error:
            self._direct_failure = explain(error)
            raise UnsupportedSetup(self._direct_failure) from None
        self.sampling = setup.sampling
        self.explanation = "direct: " + ("the SDK has stock parts" if self._given else "there is no provider")
        if self._given is not None:
            tracing.set_relay(
                self._tracer, FlushRelay(self._upstream.flush_spans, self._upstream.shut_down_spans)
            )
            self._relayed_from = self._tracer

    def _go_public(self, reason: str) -> None:
        self.explanation = f"public API: {reason}"
        if isinstance(self.current, ApiSpans) and self.current.tracer is self._tracer:
            return
        self.current = ApiSpans(self._tracer)
        self.sampling = None
        with suppress(UnsupportedSetup, AttributeError):
            self.sampling = tracing.sampling_of(self._tracer.sampler)
        if self._flusher is None:
            self._flusher = Worker("flush", inf, self._flush_provider)

    def _flush_provider(self) -> None:
        getattr(self._provider, "force_flush", tuple)()

    def hand_over(self, earlier: BufferedSpans | ApiSpans | None) -> None:
        """Pass what an earlier backend has not sent on to the current one."""
        if (retiring := _buffered(earlier)) is not None and earlier is not self.current:
            unsent = retiring.retire()
            if isinstance(self.current, ApiSpans):
                from pooltrace.telemetry.api.replay import replay

                replay(unsent.data, self.current.tracer)
            elif self.current is not None:
                with self._upstream.settled():  # The buffer has one writer at a time.
                    self.current.buffer(unsent)

    def flush(self, providers_too: bool) -> list[threading.Event]:
        if (direct := _buffered(self.current)) is not None:
            return [direct.flush()]
        if self._flusher is not None and (providers_too or self._given is None):
            return [self._flusher.run_soon()]
        return []

    def shut_down(self) -> None:
        self._shut_down = True

    def stop(self) -> None:
        if (direct := _buffered(self.current)) is not None:
            direct.retire()
        if self._flusher is not None:
            self._flusher.stop()
        if self._relayed_from is not None:
            tracing.set_relay(self._relayed_from, None)
        self._queue_guard.remove()


def _buffered(backend: BufferedSpans | ApiSpans | None) -> BufferedSpans | None:
    return None if isinstance(backend, ApiSpans) else backend
