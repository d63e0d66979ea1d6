"""Makes spans, and carries their context in and out. No span gets an error's text, and no baggage is passed on."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Literal, Protocol

from opentelemetry import propagate, trace
from opentelemetry.context import Context

from mcp_codemode.common.version import __version__

Attributes = Mapping[str, str | int | bool]

SCOPE_NAME = "mcp-codemode"

_EMPTY_CONTEXT = Context()
_KINDS = {"server": trace.SpanKind.SERVER, "internal": trace.SpanKind.INTERNAL, "client": trace.SpanKind.CLIENT}


class CallSpan(Protocol):
    """The part of `TraceSpan` that a call uses."""

    def carrier(self) -> dict[str, str]: ...

    def end(self, attributes: Attributes, error_type: str | None, ended: float) -> None: ...


class TraceSpan:
    """A span that has started."""

    def __init__(self, span: trace.Span) -> None:
        self.sdk_span = span

    def carrier(self) -> dict[str, str]:
        return carrier_of(self.sdk_span)

    def as_current(self) -> AbstractContextManager[object]:
        """Make this the parent of the spans that start in a block, or in the tasks that the block starts."""
        return trace.use_span(self.sdk_span, record_exception=False, set_status_on_exception=False)

    def rename(self, name: str) -> None:
        self.sdk_span.update_name(name)

    def end(self, attributes: Attributes, error_type: str | None, ended: float | None = None) -> None:
        """`error_type` is a fixed word or a code, or None if the work did not fail. `ended` defaults to now."""
        self.sdk_span.set_attributes(attributes)
        if error_type:
            self.sdk_span.set_attribute("error.type", error_type)
            self.sdk_span.set_status(trace.StatusCode.ERROR)
        self.sdk_span.end(nanoseconds(ended))


class Tracing:
    """Starts the spans of one gateway."""

    def __init__(self, provider: trace.TracerProvider) -> None:
        self._tracer = provider.get_tracer(SCOPE_NAME, __version__)

    def start(
        self,
        name: str,
        kind: Literal["server", "internal", "client"],
        attributes: Attributes,
        parent: Context | None = None,
        started: float | None = None,
    ) -> TraceSpan:
        """With no `parent`, the current span is the parent. `started` is in seconds since 1970."""
        start_time = nanoseconds(started)
        return TraceSpan(self._tracer.start_span(name, parent, _KINDS[kind], attributes, start_time=start_time))

    def start_call(self, name: str, run: TraceSpan, started: float) -> CallSpan:
        return self.start(name, "client", {}, _holding_only(run.sdk_span), started)

    def remote_parent(self, carriers: Iterable[Mapping[str, object]]) -> Context | None:
        """Return the span that the first valid one of these names, if any does."""
        for carrier in carriers:
            texts = {key: value for key, value in carrier.items() if isinstance(value, str)}
            span = trace.get_current_span(propagate.extract(texts, _EMPTY_CONTEXT))
            if span.get_span_context().is_valid:
                return _holding_only(span)
        return None


def carrier_of(span: trace.Span) -> dict[str, str]:
    """Return the headers, or the entries of `_meta`, that make an upstream's span a child of this one."""
    carrier: dict[str, str] = {}
    propagate.inject(carrier, _holding_only(span))
    return carrier


def _holding_only(span: trace.Span) -> Context:
    """Return a context that holds this span alone, and so no baggage."""
    return trace.set_span_in_context(span, _EMPTY_CONTEXT)


def nanoseconds(seconds: float | None) -> int | None:
    return None if seconds is None else int(seconds * 1e9)
