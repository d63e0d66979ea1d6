"""Chooses where one gateway's spans and metrics go, and sends the last of them when it stops."""

import logging
import sys
import threading
import time
from typing import TYPE_CHECKING, Any

import anyio

from mcp_codemode.telemetry.metrics import Gauges, Metric, MetricSink
from mcp_codemode.telemetry.variables import Signal, asks_for_export

if TYPE_CHECKING:
    from mcp_codemode.telemetry.otel_metrics import OtelSink
    from mcp_codemode.telemetry.tracing import Tracing

logger = logging.getLogger(__name__)

FLUSH_SECONDS = 1.0
"""How long a gateway that stops waits for its collector. Hosts kill a gateway that takes a few seconds to exit."""
_POLL_SECONDS = 0.005


class Telemetry:
    """The spans and metrics of one gateway. Until `open` is called, or a sink is added, it records nothing."""

    def __init__(self) -> None:
        self.tracing: Tracing | None = None
        self.sinks: list[MetricSink] = []
        self.otel_sink: OtelSink | None = None
        self._own_providers: list[Any] = []

    @property
    def is_on(self) -> bool:
        return self.tracing is not None or len(self.sinks) > 0

    def open(self, gauges: Gauges) -> None:
        """For each signal, use the program's own provider if it has set one, and else what the variables ask for."""
        if tracer_provider := _programs_provider("trace", "get_tracer_provider"):
            from mcp_codemode.telemetry.tracing import Tracing

            self.tracing = Tracing(tracer_provider)
        elif tracer_provider := self._exporting_provider("traces"):
            from mcp_codemode.telemetry.direct_spans import DirectTracing

            self.tracing = DirectTracing(tracer_provider)

        meter_provider = _programs_provider("metrics", "get_meter_provider") or self._exporting_provider("metrics")
        if meter_provider:
            from mcp_codemode.telemetry.otel_metrics import OtelSink

            self.otel_sink = OtelSink(meter_provider, gauges)
            self.sinks.append(self.otel_sink)

    def record(self, metric: Metric, seconds: float, *labels: str) -> None:
        for sink in self.sinks:
            sink.record(metric, max(seconds, 0), labels)  # The clock may have been set back.

    async def close(self) -> None:
        """Export what is left, if the collector takes it in time. The program's own providers stay as they are."""
        # Python would wait at exit for any thread that is not a daemon.
        threads = [threading.Thread(target=provider.shutdown, daemon=True) for provider in self._own_providers]
        for thread in threads:
            thread.start()
        deadline = time.monotonic() + FLUSH_SECONDS
        while any(thread.is_alive() for thread in threads) and time.monotonic() < deadline:
            await anyio.sleep(_POLL_SECONDS)
        if self.otel_sink:
            self.otel_sink.close()

    def _exporting_provider(self, signal: Signal) -> Any:
        """Return a new provider, or None. The variables may be meant for another program, so no mistake is fatal."""
        if not asks_for_export(signal):
            return None
        try:
            from mcp_codemode.telemetry import otlp

            provider = otlp.ExportingProvider() if signal == "traces" else otlp.meter_provider()
        except ImportError:
            logger.warning("No %s are exported: install mcp-codemode with the extra `otel`.", signal)
            return None
        except (ValueError, RuntimeError) as error:
            logger.warning("No %s are exported: an OTEL_* variable is wrong: %s", signal, error)
            return None
        self._own_providers.append(provider)
        return provider


def _programs_provider(api_module: str, getter: str) -> Any:
    """Return the global provider, or None if it is still the API's placeholder. This imports nothing."""
    api = sys.modules.get(f"opentelemetry.{api_module}")
    if api is None:
        return None
    provider = getattr(api, getter)()
    if type(provider).__module__.startswith(api.__name__):
        return None
    return provider
