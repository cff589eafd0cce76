"""Switches the agent on and off, and sees it through a process's life: first use, forks and exit."""

import atexit
import os
import sys
from collections import Counter
from functools import partial
from importlib import import_module
from typing import Any

import pooltrace_startup
from pooltrace import faults, pool_workers, settings
from pooltrace.exits import Exits
from pooltrace.faults import guarded
from pooltrace.integrations import registry
from pooltrace.integrations.integration import Integration
from pooltrace.model import executors, loops, readings, upkeep
from pooltrace.model.accounts import all_accounts
from pooltrace.telemetry import catalogue
from pooltrace.telemetry.instance import pipeline
from pooltrace.telemetry.pipeline import preload
from pooltrace.worker import Worker, end_inherited_workers

_FAILURES = {
    metric.name
    for metric in (
        catalogue.ACQUIRE_FAILURES,
        catalogue.ERRORS,
        catalogue.VALIDATION_FAILURES,
        catalogue.LEAKS,
    )
}

_active = False
_upkeep: Worker | None = None
_probe: Any = None  # With POOLTRACE_SERVER_DSN.
_recorder: Any = None  # Under `pooltrace run`.


def is_active() -> bool:
    return _active


def activate_once() -> None:
    if not _active:
        activate()


def activate(tracer_provider: Any = None, meter_provider: Any = None) -> None:
    """A second call patches nothing twice, but explicit providers take over."""
    global _active
    if _active and tracer_provider is None and meter_provider is None:
        return
    if _active:
        _close_pipeline()
    else:
        settings.current = settings.read_settings()
        disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
        if disabled and not settings.current.report_dir:
            return
    _active = True
    pipeline.open(tracer_provider, meter_provider)
    registry.install_on_import(_after_hooking)
    _exits.watch_servers()


def deactivate() -> None:
    global _active
    pooltrace_startup.forget_imports()
    if _active:
        _active = False
        registry.uninstall_all()
        _close_pipeline()
        _forget(keep_counters=True)


def _forget(keep_counters: bool) -> None:
    upkeep.forget_everything(keep_counters)
    executors.forget()
    loops.forget()


def _close_pipeline() -> None:
    _save_last_report()
    pipeline.close()
    _stop_threads()


def _stop_threads() -> None:
    for running in (_upkeep, _probe):
        if running is not None:
            running.stop()


def _after_hooking(integration: Integration) -> None:
    # Otherwise it waits for the first use: the SDK imports ssl, which gevent must be the first to patch.
    if integration.is_database and "ssl" in sys.modules:
        guarded(preload)


def _on_first_use() -> None:
    global _upkeep, _probe, _recorder
    _stop_threads()
    _probe = _recorder = None
    if dsn := settings.current.server_dsn:
        _probe = guarded(_start_probe, dsn)
    if folder := settings.current.report_dir:
        _recorder = import_module("pooltrace.diagnosis.recorder").Recorder(folder, _probe)
        pipeline.batch_readers.append(_recorder.read)
    _upkeep = Worker("upkeep", upkeep.interval(), _tick)
    _exits.watch_this_process()


def _start_probe(dsn: str) -> Any:
    from pooltrace.diagnosis.probe.address import ProbeError
    from pooltrace.diagnosis.probe.server_probe import ServerProbe

    try:
        return ServerProbe(dsn)
    except ProbeError as error:
        faults.warn_once("pooltrace ignores POOLTRACE_SERVER_DSN: %s", str(error))
        return None


def _tick() -> None:
    upkeep.tick(pipeline.metrics.interval if pipeline.metrics else 0.0)
    pipeline.catch_up()
    if pipeline.metrics is not None and all_accounts():
        pipeline.metrics.export_early(_failures())
    if _recorder is not None:
        _recorder.save()


def _failures() -> Counter[object]:
    counts: Counter[object] = Counter()
    for account in all_accounts():
        counts.update({kind: count for kind, count in account.counts.copy().items() if kind[0] in _FAILURES})
    return counts


def _save_last_report() -> None:
    if _recorder is not None:
        guarded(pipeline.drain)
        guarded(_recorder.save, last=True)


def finish(providers_too: bool = False) -> None:
    """The process is about to end."""
    if _active:
        guarded(upkeep.before_exit)
        _save_last_report()
        guarded(pipeline.flush_at_exit, providers_too)
        if _probe is not None:
            guarded(_probe.stop)


def _before_fork() -> None:
    if _active:
        guarded(pipeline.process.before_fork)


def _after_fork() -> None:
    global _upkeep, _probe, _recorder
    end_inherited_workers()
    guarded(pool_workers.take_line)  # It is our parent's.
    if _probe is not None:
        guarded(_probe.after_fork)
    _upkeep = _probe = _recorder = None
    faults.count = 0
    guarded(_forget, keep_counters=False)
    guarded(pipeline.after_fork)


_exits = Exits(finish, _save_last_report)
readings.publish()
executors.publish()
loops.publish()
pipeline.callbacks.on_first_use = _on_first_use
pipeline.callbacks.on_unannounced_fork = _after_fork  # uWSGI forks without running Python's hooks.
pipeline.callbacks.before_flush = upkeep.before_flush
pipeline.callbacks.before_exit = upkeep.before_exit
atexit.register(finish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=partial(guarded, pipeline.process.after_fork_in_parent),
        after_in_child=_after_fork,
    )
