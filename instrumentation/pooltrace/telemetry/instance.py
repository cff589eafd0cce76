"""The process's one pipeline."""

from pooltrace.telemetry.pipeline import Callbacks, Pipeline
from pooltrace.telemetry.process_state import ProcessState
from pooltrace.telemetry.sources import Sources

sources = Sources()
pipeline = Pipeline(Callbacks(), sources, ProcessState())
series_for = pipeline.series.series_for
