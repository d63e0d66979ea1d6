"""Step 1 of the route: finds the tool that a request names, and the server that will receive it."""

from mcp_codemode.calls.call import CallRequest, ToolCall
from mcp_codemode.calls.context import RunContext
from mcp_codemode.catalog.tools import CatalogServer, CatalogTool
from mcp_codemode.common.errors import AccountRequired, CallError
from mcp_codemode.common.models import Tool
from mcp_codemode.upstreams.handle import UpstreamHandle

CONNECT_SECONDS = 30
"""How long a call waits for a server that has not connected yet."""
_SHARE_OF_RUN = 0.9
"""A wait ends a little before the run's time does, so that the script gets an error that names the server."""


async def resolve_tool(context: RunContext, request: CallRequest) -> CatalogTool:
    """The tool that a request names, whatever policy says of it. Raises `CallError` if there is none."""
    catalog = context.catalog
    catalog.follow_reloads()
    server = catalog.whole.server(request.server)
    if server and server.listing is None and catalog.visible.server(server.name):
        server = await _wait_for_listing(context, server)
    elif server and server.status.state != "ready" and catalog.visible.server(server.name):
        server = await catalog.connect(server, _within_run(context, CONNECT_SECONDS))

    if isinstance(request.name, Tool):
        if server is None:
            raise CallError(catalog.visible.unknown(request.server, None).text)
        return server.as_read_only_tool(request.name)

    tool = None
    if server:
        tool = server.find(request.name) or await _find_unlisted(context, server, request.name)
    if tool is None:
        raise CallError(catalog.visible.unknown(request.server, request.name).text)
    return tool


def take_connection(call: ToolCall) -> UpstreamHandle:
    """Return the server's handle, which the run keeps. Raises `CallError` if its caller has yet to log in there."""
    catalog = call.context.catalog
    name = call.tool.server
    supervisor = catalog.upstreams.supervisors.get(name)
    if supervisor and supervisor.awaits_first_login:
        raise AccountRequired(f"Not sent: {name} is not connected: {supervisor.status.cause}")
    return catalog.acquire(name)


async def check_server_identity(call: ToolCall) -> None:
    """Tell the ledger which server and account the call goes to. Raises `NotResumed` if its lineage used another."""
    context = call.context
    handle = call.handle
    is_saved_script = bool(call.tool.tool.source)
    is_known = is_saved_script or call.tool.server in context.ledger.servers.checked
    if is_known and not handle.may_have_login:  # Only a login can change while the run holds its server.
        return

    identity = handle.server_identity()
    if identity is None:
        await context.catalog.upstreams.connected([handle.name], _within_run(context, CONNECT_SECONDS))
        identity = handle.server_identity()
    if identity:
        context.ledger.check_server(handle.name, identity)


async def _wait_for_listing(context: RunContext, server: CatalogServer) -> CatalogServer:
    """Wait for a server that had not listed its tools when the run began. Raises `CallError` if it still has not."""
    seconds: float = CONNECT_SECONDS
    handle = context.catalog.upstreams.find(server.name)
    if handle and handle.server.call_seconds:
        seconds = handle.server.call_seconds
    await context.catalog.upstreams.connected([server.name], _within_run(context, seconds))
    await context.catalog.fill([server.name], seconds=0)

    server = context.catalog.whole.server(server.name) or server
    if server.listing is None:
        error_class = AccountRequired if server.status.state == "needs login" else CallError
        raise error_class(f"Not sent: {server.state_text}")
    return server


async def _find_unlisted(context: RunContext, server: CatalogServer, name: str) -> CatalogTool | None:
    """Look for a tool that the run's catalog lacks. Raises `AccountRequired` if a login may reveal it."""
    catalog = context.catalog
    tool = await catalog.find_announced(server, name)
    status, _ = catalog.upstreams.state(server.name)
    if tool is None and status.state == "needs login" and catalog.visible.server(server.name):
        raise AccountRequired(f"Not sent: {server.name} has no such tool while it is not connected: {status.cause}")
    return tool


def _within_run(context: RunContext, seconds: float) -> float:
    return min(seconds, context.clock.remaining * _SHARE_OF_RUN)
