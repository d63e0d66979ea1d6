"""Keeps the metrics for `/metrics`, and writes them as Prometheus text."""

from collections.abc import Iterator

import prometheus_client
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from mcp_codemode.telemetry.metrics import BUCKET_SECONDS, DURATIONS, Gauges, LabelValues, Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class PrometheusSink(Collector):
    """One gateway's metrics, in a registry of their own."""

    def __init__(self, gauges: Gauges) -> None:
        self._gauges = gauges
        self._registry = prometheus_client.CollectorRegistry()
        self._registry.register(self)
        self._histograms: dict[Metric, prometheus_client.Histogram] = {}
        for metric in DURATIONS:
            self._histograms[metric] = prometheus_client.Histogram(
                _name_of(metric),
                metric.description,
                metric.labels,
                unit="seconds",
                registry=self._registry,
                buckets=BUCKET_SECONDS,
            )

    def record(self, metric: Metric, seconds: float, labels: LabelValues) -> None:
        self._histograms[metric].labels(*labels).observe(seconds)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """The registry calls this to read the gauges."""
        for metric, read in self._gauges.items():
            family = GaugeMetricFamily(_name_of(metric), metric.description, labels=metric.labels)
            for labels, value in read().items():
                family.add_metric(labels, value)
            yield family

    def text(self) -> bytes:
        return prometheus_client.generate_latest(self._registry)


def _name_of(metric: Metric) -> str:
    return metric.name.replace(".", "_")
