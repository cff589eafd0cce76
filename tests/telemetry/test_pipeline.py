"""A fresh pipeline takes over the instruments that an earlier one has left on a provider."""

from opentelemetry.context import Context

from pooltrace.telemetry import catalogue
from pooltrace.telemetry.pipeline import Callbacks, Pipeline
from pooltrace.telemetry.process_state import ProcessState
from pooltrace.telemetry.records import Shape
from pooltrace.telemetry.sources import Sources
from tests.support.agent import POOL, usual_providers


def test_it_reads_its_own_sources_and_goes_on_with_the_histograms(receiver):
    tracer_provider, meter_provider = usual_providers(receiver)
    process, labels = ProcessState(), {POOL: "main"}
    for number in (1, 2):
        sources = Sources({catalogue.EXECUTOR_MAX: lambda number=number: [(labels, number * 10)]})
        pipeline = Pipeline(Callbacks(), sources, process)
        pipeline.open(tracer_provider, meter_provider)
        shape = Shape("acquire", None, {}, pipeline.series.series_for(catalogue.WAIT_TIME, labels))
        place = pipeline.parent(Context())
        pipeline.emit((shape, pipeline.reserve(shape, place, 1.0), 1.0, 2.0, 1.0, None, None))
        receiver.clear()
        meter_provider.force_flush()
        pipeline.close()

        assert [point.count for point in receiver.history(catalogue.WAIT_TIME.name)] == [number]
        assert [point.value for point in receiver.history(catalogue.EXECUTOR_MAX.name)] == [number * 10]
    tracer_provider.shutdown()
    meter_provider.shutdown()
