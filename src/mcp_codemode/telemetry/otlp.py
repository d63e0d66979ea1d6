"""Builds the providers that export over OTLP, each in a thread of its own. This module needs the extra `otel`.

They are never made the process's global providers. So the MCP SDK's own spans, which quote errors, go nowhere.
"""

import logging
import uuid
from functools import cache

from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from mcp_codemode.common.version import __version__


def _without_header(record: logging.LogRecord) -> bool:
    """The library quotes a malformed entry of `OTEL_EXPORTER_OTLP_HEADERS`, which is usually a credential."""
    record.msg = "An entry of an OTEL_*_HEADERS variable is ignored. Write each as name=value, with commas between."
    record.args = None
    return True


logging.getLogger("opentelemetry.util.re").addFilter(_without_header)


class ExportingProvider(TracerProvider):
    """The provider of spans."""

    def __init__(self) -> None:
        # The SDK's own shutdown at exit would wait up to 30 s for a collector.
        super().__init__(resource=_resource(), shutdown_on_exit=False)
        self.processor = BatchSpanProcessor(OTLPSpanExporter())
        self.add_span_processor(self.processor)


def meter_provider() -> MeterProvider:
    reader = PeriodicExportingMetricReader(OTLPMetricExporter())
    return MeterProvider([reader], resource=_resource(), shutdown_on_exit=False)


@cache
def _resource() -> Resource:
    """The instance's id keeps the metrics of replicas apart. The variables override all three defaults."""
    defaults = {
        "service.name": "mcp-codemode",
        "service.version": __version__,
        "service.instance.id": str(uuid.uuid4()),
    }
    return Resource.create({**defaults, **OTELResourceDetector().detect().attributes})
