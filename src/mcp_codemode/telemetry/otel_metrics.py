"""Gives the metrics to an OpenTelemetry provider: the program's own, or the one that exports over OTLP."""

from collections import Counter
from functools import partial
from weakref import WeakKeyDictionary

from opentelemetry.metrics import CallbackOptions, MeterProvider, Observation

from mcp_codemode.common.version import __version__
from mcp_codemode.telemetry.metrics import BUCKET_SECONDS, DURATIONS, Gauges, LabelValues, Metric

_open_sinks: WeakKeyDictionary[MeterProvider, list["OtelSink"]] = WeakKeyDictionary()
"""A provider keeps a gauge's first callback for good. So that callback reads all the gateways that are open."""


class OtelSink:
    """One gateway's instruments."""

    def __init__(self, provider: MeterProvider, gauges: Gauges) -> None:
        self.gauges = gauges
        meter = provider.get_meter("mcp-codemode", __version__)
        self._histograms = {
            metric: meter.create_histogram(
                metric.name, "s", metric.description, explicit_bucket_boundaries_advisory=BUCKET_SECONDS
            )
            for metric in DURATIONS
        }
        if provider not in _open_sinks:
            _open_sinks[provider] = []
            for metric in gauges:
                observe = partial(_observe, _open_sinks[provider], metric)
                meter.create_observable_gauge(metric.name, [observe], description=metric.description)
        self._providers_sinks = _open_sinks[provider]
        self._providers_sinks.append(self)

    def record(self, metric: Metric, seconds: float, labels: LabelValues) -> None:
        self._histograms[metric].record(seconds, _attributes(metric, labels))

    def close(self) -> None:
        self._providers_sinks.remove(self)


def _observe(sinks: list[OtelSink], metric: Metric, _: CallbackOptions) -> list[Observation]:
    totals = Counter[LabelValues]()
    for sink in list(sinks):
        totals.update(sink.gauges[metric]())
    return [Observation(value, _attributes(metric, labels)) for labels, value in totals.items()]


def _attributes(metric: Metric, labels: LabelValues) -> dict[str, str]:
    return dict(zip(metric.labels, labels, strict=True))
