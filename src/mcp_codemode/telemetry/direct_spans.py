"""Makes the spans of calls at a fraction of the SDK's cost, for the provider that the gateway has built itself.

The SDK's span has a lock, limits and a sampler's decision. A call's span needs none: it is written once, it has a few
short attributes, and it is sampled if its run is.
"""

from dataclasses import dataclass

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from mcp_codemode.common.version import __version__
from mcp_codemode.telemetry.otlp import ExportingProvider
from mcp_codemode.telemetry.tracing import SCOPE_NAME, Attributes, CallSpan, TraceSpan, Tracing, carrier_of, nanoseconds

_SCOPE = InstrumentationScope(SCOPE_NAME, __version__)


@dataclass(slots=True)
class _DirectSpan:
    provider: ExportingProvider
    name: str
    context: trace.SpanContext
    parent: trace.SpanContext
    started: float

    def carrier(self) -> dict[str, str]:
        return carrier_of(trace.NonRecordingSpan(self.context))

    def end(self, attributes: Attributes, error_type: str | None, ended: float) -> None:
        status = trace.StatusCode.UNSET
        if error_type:
            attributes = {**attributes, "error.type": error_type}
            status = trace.StatusCode.ERROR
        span = ReadableSpan(
            self.name,
            self.context,
            self.parent,
            self.provider.resource,
            attributes,
            kind=trace.SpanKind.CLIENT,
            status=trace.Status(status),
            start_time=nanoseconds(self.started),
            end_time=nanoseconds(ended),
            instrumentation_scope=_SCOPE,
        )
        self.provider.processor.on_end(span)  # It drops a span that is not sampled.


class DirectTracing(Tracing):
    """Hands the spans of calls straight to the exporter's queue."""

    def __init__(self, provider: ExportingProvider) -> None:
        super().__init__(provider)
        self._provider = provider

    def start_call(self, name: str, run: TraceSpan, started: float) -> CallSpan:
        parent = run.sdk_span.get_span_context()
        span_id = self._provider.id_generator.generate_span_id()
        context = trace.SpanContext(parent.trace_id, span_id, False, parent.trace_flags, parent.trace_state)
        return _DirectSpan(self._provider, name, context, parent, started)
