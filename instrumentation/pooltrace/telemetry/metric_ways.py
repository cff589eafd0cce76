"""Chooses how metrics leave. Counters and gauges are always observable instruments; histograms vary."""

import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from opentelemetry import metrics

from pooltrace import __version__, settings
from pooltrace.telemetry import names, own_export, sdk_insides
from pooltrace.telemetry.direct_histograms import DirectHistograms
from pooltrace.telemetry.public_api import ApiHistograms
from pooltrace.telemetry.sdk_insides import NotStock
from pooltrace.telemetry.sources import Observables
from pooltrace.worker import Worker, as_the_application, deaf_to_signals

Settled = Callable[[], AbstractContextManager[object]]


class _Instruments:
    """What we have put on one provider. Instruments cannot be removed, so they are kept for reuse."""

    def __init__(self, provider: Any, settled: Settled) -> None:
        self.meter = provider.get_meter(names.SCOPE, __version__, names.SCHEMA_URL)
        self.observables = Observables(self.meter)
        self.direct = DirectHistograms(self.observables, settled)
        self.public: ApiHistograms | None = None
        self.provider: Callable[[], Any]
        try:
            self.provider = weakref.ref(provider, partial(_instruments.pop, id(provider)))
        except TypeError:  # It has slots. Kept alive, so that its id is not used again.
            self.provider = lambda: provider


_instruments: dict[int, _Instruments] = {}  # By the provider's id: some, such as Logfire's, have no hash.


def after_fork() -> None:
    for instruments in list(_instruments.values()):
        instruments.observables.active = False
        instruments.direct.start_afresh()
        sdk_insides.forget_inherited_measurements(instruments.provider())


class MetricWays:
    def __init__(self, explicit: Any, settled: Settled) -> None:
        own_export.other_provider = None
        self._explicit = explicit
        self._settled = settled
        self._given: Any = self  # The application's provider, or None; this stands for "not looked yet".
        self._provider: Any = None
        self._worker: Worker | None = None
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
            instruments.direct.attach(sdk_insides.meter_parts(self._provider, instruments.meter))
            self.way = instruments.direct
            self.explanation = "direct: " + ("the SDK has stock parts" if given else "there is no provider")
        except NotStock as reason:
            instruments.direct.start_afresh()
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
        else:
            own_export.other_provider = given
        if id(provider) not in _instruments:
            _instruments[id(provider)] = _Instruments(provider, self._settled)
        _instruments[id(provider)].observables.active = True
        self.interval = sdk_insides.collection_interval(provider) or self.interval
        interval = self.interval if given is None or sdk_insides.has_lost_its_threads(given) else float("inf")
        self._worker = Worker("metrics", interval, self._export)

    def _export(self) -> None:
        with nullcontext() if self._given is None else as_the_application():
            getattr(self._provider, "force_flush", tuple)()

    def flush(self, providers_too: bool) -> list[threading.Event]:
        """`providers_too` is for exits at which the application's provider will not flush itself."""
        wanted = providers_too or self._given is None
        return [self._worker.run_soon()] if self._worker is not None and wanted else []

    def stop(self) -> None:
        if self._worker is not None:
            self._worker.stop()
            self._worker = None
        if self._provider is not None:
            _instruments[id(self._provider)].observables.active = False
