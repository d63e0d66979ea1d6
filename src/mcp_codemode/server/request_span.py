"""The span of a host's tool call or prompt. It takes the place of the SDK's, which would quote errors."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mcp.shared.exceptions import MCPError

from mcp_codemode.calls.telemetry import name_by_convention
from mcp_codemode.server.handshake import Context

if TYPE_CHECKING:
    from mcp_codemode.telemetry.tracing import Tracing


@dataclass
class RequestFacts:
    """What the handler finds out about a request, for its span."""

    target: str | None = None
    """The name of the tool or prompt, if it exists. A name that the model made up could be any data."""
    error_type: str | None = None


@contextmanager
def request_span(tracing: "Tracing | None", context: Context, method: str) -> Iterator[RequestFacts]:
    """Trace a request as a child of the host's span. A run that the block starts is a child of this one."""
    facts = RequestFacts()
    if tracing is None:
        yield facts
        return

    carriers: list[Mapping[str, object]] = [context.meta or {}]
    if context.request:
        carriers.append(context.request.headers)
    transport = "tcp" if context.request else "pipe"
    protocol = {"mcp.protocol.version": context.protocol_version, "network.transport": transport}
    span = tracing.start(method, "server", protocol, tracing.remote_parent(carriers))
    try:
        with span.as_current():
            yield facts
    except BaseException as error:
        facts.error_type = _error_type(error)
        raise
    finally:
        name, attributes = name_by_convention(method, facts.target)
        span.rename(name)
        span.end(attributes, facts.error_type)


def _error_type(error: BaseException) -> str:
    if isinstance(error, MCPError):
        return str(error.error.code)
    if isinstance(error, asyncio.CancelledError):
        return "cancelled"
    return type(error).__name__
