"""The span and the metric of each call. They hold names from the catalog, and nothing that a script wrote."""

import asyncio
from typing import TYPE_CHECKING, NamedTuple

from mcp_codemode.common.models import Prompt, Tool
from mcp_codemode.telemetry.metrics import CALL_DURATION, UNKNOWN_SERVER
from mcp_codemode.telemetry.recorder import Telemetry
from mcp_codemode.upstreams.base import LIST_RESOURCES, READ_RESOURCE

if TYPE_CHECKING:
    from mcp_codemode.calls.call import ToolCall
    from mcp_codemode.telemetry.tracing import CallSpan, TraceSpan


BATCH_CALLS = 64
BATCH_SECONDS = 0.25
"""Ended calls are recorded in batches. Between two calls, with the processor's caches cold, that costs far more."""


class _EndedCall(NamedTuple):
    """What is recorded of a call. It keeps neither the arguments nor the result alive."""

    span: "CallSpan | None"
    tool: Tool | None
    server: str
    outcome: str
    error_type: str | None
    status: int | None
    started: float
    seconds: float


class CallTelemetry:
    """Records the calls of one run. `run_span` is the parent of their spans, if the gateway traces."""

    def __init__(self, telemetry: Telemetry, run_span: "TraceSpan | None") -> None:
        self._telemetry = telemetry
        self._run_span = run_span
        self._ended: list[_EndedCall] = []
        self._timer: asyncio.TimerHandle | None = None

    def before_send(self, call: "ToolCall") -> None:
        """Start the call's span, so that the upstream can continue it. The arguments and the ledger never see it."""
        call.span = self._start_span(call.tool.tool, call.started)
        if call.span:
            call.upstream_call.trace = call.span.carrier()

    def on_end(self, call: "ToolCall", status: int | None) -> None:
        """Take a call that has its outcome. `status` is that of an HTTP response."""
        if not call.is_sent:
            if call.context.is_resume_check:
                return  # It is neither one of the script's calls, nor traffic.
            status = None
        record = call.record
        tool = call.tool.tool if hasattr(call, "tool") else None
        outcome = "replayed" if record.replayed else record.outcome
        error_type = _error_type(call, outcome)
        seconds = record.seconds or 0
        self._ended.append(
            _EndedCall(call.span, tool, _server_of(call), outcome, error_type, status, call.started, seconds)
        )
        if len(self._ended) >= BATCH_CALLS:
            self.flush()
        elif self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(BATCH_SECONDS, self.flush)

    def flush(self) -> None:
        """Record the calls that have ended."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        batch = self._ended
        self._ended = []
        for call in batch:
            self._telemetry.record(CALL_DURATION, call.seconds, call.server, call.outcome)
            self._end_span(call)

    def _start_span(self, tool: Tool | None, started: float) -> "CallSpan | None":
        tracing = self._telemetry.tracing
        if tracing is None or self._run_span is None:
            return None
        name, _ = _describe(tool)
        return tracing.start_call(name, self._run_span, started)

    def _end_span(self, call: _EndedCall) -> None:
        span = call.span or self._start_span(call.tool, call.started)
        if span is None:
            return
        _, conventional = _describe(call.tool)
        attributes: dict[str, str | int] = {
            **conventional,
            "mcp_codemode.server": call.server,
            "mcp_codemode.outcome": call.outcome,
        }
        if call.status:
            attributes["http.response.status_code"] = call.status
        span.end(attributes, call.error_type, call.started + call.seconds)


def name_by_convention(method: str, target: str | None = None) -> tuple[str, dict[str, str]]:
    """Return a span's name and attributes, as OpenTelemetry's conventions for MCP have them."""
    attributes = {"mcp.method.name": method}
    if method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    if target is None:
        return method, attributes
    key = "gen_ai.tool.name" if method == "tools/call" else "gen_ai.prompt.name"
    attributes[key] = target
    return f"{method} {target}", attributes


def _describe(tool: Tool | None) -> tuple[str, dict[str, str]]:
    if tool is None:
        return name_by_convention("tools/call")  # The name that the script gave could be any data.
    if tool is READ_RESOURCE:
        return name_by_convention("resources/read")
    if tool is LIST_RESOURCES:
        return name_by_convention("resources/list")
    if isinstance(tool, Prompt):
        return name_by_convention("prompts/get", tool.name)
    return name_by_convention("tools/call", tool.name)


def _server_of(call: "ToolCall") -> str:
    if hasattr(call, "tool"):
        return call.tool.server
    server = call.context.catalog.whole.server(call.request.server)
    return server.name if server else UNKNOWN_SERVER


def _error_type(call: "ToolCall", outcome: str) -> str | None:
    if outcome in ("ok", "held", "replayed"):
        return None
    if outcome == "unknown":
        return "unknown_outcome"
    if call.is_sent:
        return "tool_error"
    if call.record.decision in ("allowed", "approved"):
        return "not_sent"
    return call.record.decision
