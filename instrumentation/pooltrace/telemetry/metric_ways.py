"""Chooses how metrics leave. Counters and gauges are always observable instruments; histograms vary."""

import os
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from opentelemetry import metrics
from opentelemetry.sdk.metrics.export import MetricReader, MetricsData
from opentelemetry.sdk.resources import Resource

import pooltrace_startup
from pooltrace import __version__, settings
from pooltrace.faults import guarded
from pooltrace.realtime import time
from pooltrace.telemetry import identity, names, own_export, sdk_insides
from pooltrace.telemetry.direct_histograms import DirectHistograms
from pooltrace.telemetry.export_times import ExportTimes
from pooltrace.telemetry.public_api import ApiHistograms
from pooltrace.telemetry.sdk_insides import NotStock
from pooltrace.telemetry.slots import Slot
from pooltrace.telemetry.sources import Observables
from pooltrace.telemetry.succession import Succession
from pooltrace.worker import Worker, as_the_application, deaf_to_signals

Settled = Callable[[], AbstractContextManager[object]]


class _Instruments:
    """What we have put on one provider. Instruments cannot be removed, so they are kept for reuse."""

    def __init__(self, provider: Any, settled: Settled) -> None:
        self.meter = provider.get_meter(names.SCOPE, __version__, names.SCHEMA_URL)
        self.observables = Observables(self.meter)
        self.direct = DirectHistograms(self.observables, settled)
        self.public: ApiHistograms | None = None
        self.succession: Succession | None = None
        self.ours_only = False
        self._readers: list[Any] = []
        self.provider: Callable[[], Any]
        try:
            self.provider = weakref.ref(provider, partial(_instruments.pop, id(provider)))
        except TypeError:  # It has slots. Kept alive, so that its id is not used again.
            self.provider = lambda: provider

    def attach(self, parts: sdk_insides.MeterParts) -> None:
        self.direct.attach(parts)
        for reader in parts.readers:
            if reader not in self._readers:
                self._readers.append(reader)
                sdk_insides.intercept_collection(reader, self._collect)

    def _collect(self, _reader: Any, collect: Callable[[], MetricsData | None]) -> MetricsData | None:
        data = collect()
        if data is not None and self.succession is not None:
            data = guarded(self.succession.carry, data)
        return _ours_in(data) if data is not None and self.ours_only else data


def _ours_in(data: MetricsData) -> MetricsData:
    return MetricsData(
        [
            replace(group, scope_metrics=ours)
            for group in data.resource_metrics
            if (ours := [scoped for scoped in group.scope_metrics if scoped.scope.name == names.SCOPE])
        ]
    )


_instruments: dict[int, _Instruments] = {}  # By the provider's id: some, such as Logfire's, have no hash.


def _identify(resource: Resource, by_itself: Callable[[Resource], Resource]) -> Resource:
    resource = by_itself(resource)
    for instruments in list(_instruments.values()):
        if instruments.succession is not None:
            return instruments.succession.identify(resource)
    return resource


# Spans and metrics all ask there for their id, and a successor's is its predecessor's.
identity.for_this_process = partial(_identify, by_itself=identity.for_this_process)


def after_fork() -> None:
    for instruments in list(_instruments.values()):
        instruments.observables.active = instruments.ours_only = False
        instruments.succession = None
        instruments.direct.start_afresh()
        sdk_insides.forget_inherited_measurements(instruments.provider())


class MetricWays:
    def __init__(self, explicit: Any, settled: Settled, slot: Slot | None) -> None:
        own_export.other_provider = None
        self._slot = slot
        self._explicit = explicit
        self._settled = settled
        self._given: Any = self  # The application's provider, or None; this stands for "not looked yet".
        self._provider: Any = None
        self._worker: Worker | None = None
        self._early: ExportTimes | None = None  # Only where we push by ourselves.
        self._owes_baseline = self._flush_asked = False
        self.way: DirectHistograms | ApiHistograms | None = None
        self.interval = own_export.metric_interval()
        self.explanation = "off: no provider, and no exporter is configured"

    def watched(self) -> list[tuple[object, str]]:
        """Where the application's provider will appear."""
        return [(metrics._internal, "_METER_PROVIDER")] if self._given is None else []

    def choose(self) -> None:
        given = self._explicit or metrics.get_meter_provider()
        if type(given).__name__ == "_ProxyMeterProvider":
            given = None
        if given is not self._given:
            self._given = given
            self._adopt(given)
        if self._provider is None:
            return
        instruments = _instruments[id(self._provider)]
        if isinstance(self.way, ApiHistograms):  # Going back would restart every cumulative series.
            return
        try:
            if settings.current.export == "api":
                raise NotStock("POOLTRACE_EXPORT=api")
            instruments.attach(sdk_insides.meter_parts(self._provider, instruments.meter))
            if self._slot is not None:  # Only on this way can we set the id and the totals.
                instruments.succession, self._slot = Succession(self._slot.totals), None
                self._owes_baseline &= instruments.succession.needs_baseline
            self.way = instruments.direct
            self.explanation = "direct: " + ("the SDK has stock parts" if given else "there is no provider")
        except NotStock as reason:
            instruments.direct.start_afresh()
            instruments.succession = None
            self.way = instruments.public = instruments.public or ApiHistograms(instruments.meter)
            self.explanation = f"public API: {reason}"

    def _adopt(self, given: Any) -> None:
        self.stop()
        self.way = None
        self._provider = provider = given
        if given is None:
            with deaf_to_signals():  # Exporters start threads too.
                exporters = own_export.make_exporters("metrics")
            if not exporters:
                return
            self._provider = provider = own_export.meter_provider(exporters)
            if not any(isinstance(each, MetricReader) for each in exporters):
                self._early, self._owes_baseline = ExportTimes(self.interval, time.monotonic()), True
        else:
            own_export.other_provider = given
        if id(provider) not in _instruments:
            _instruments[id(provider)] = _Instruments(provider, self._settled)
        _instruments[id(provider)].observables.active = True
        self.interval = sdk_insides.collection_interval(provider) or self.interval
        interval = self.interval if given is None or sdk_insides.has_lost_its_threads(given) else float("inf")
        self._worker = Worker("metrics", interval, self._export)

    def export_early(self, failures: Mapping[object, int]) -> None:
        worker, early = self._worker, self._early
        if worker and early and (self._owes_baseline or early.is_due(time.monotonic(), failures)):
            worker.wake()

    def before_immediate_exit(self) -> None:
        """`os._exit` ends each job of a forking queue, so the last export must not begin series per job."""
        if self._provider is None or os.getpid() == pooltrace_startup.FIRST_PID:
            return
        instruments = _instruments[id(self._provider)]
        instruments.ours_only = True
        if instruments.succession is None and (self._given is not None or self._owes_baseline):
            self.stop()

    def _export(self) -> None:
        if self._owes_baseline:
            self._owes_baseline = False
            observables = _instruments[id(self._provider)].observables
            observables.as_baseline = True
            try:
                self._provider.force_flush()
            finally:
                observables.as_baseline = False
            if not self._flush_asked:
                return
        with nullcontext() if self._given is None else as_the_application():
            getattr(self._provider, "force_flush", tuple)()

    def flush(self, providers_too: bool) -> list[threading.Event]:
        """`providers_too` is for exits at which the application's provider will not flush itself."""
        self._flush_asked = True
        wanted = providers_too or self._given is None
        return [self._worker.run_soon()] if self._worker is not None and wanted else []

    def stop(self) -> None:
        if self._worker is not None:
            self._worker.stop()
            self._worker = None
        self._early, self._owes_baseline = None, False
        if self._provider is not None:
            instruments = _instruments[id(self._provider)]
            instruments.observables.active, instruments.succession = False, None
