"""Takes a stdio host's ordinary tool calls straight to `McpAdapter.call_tool`, past the SDK's dispatch.

That dispatch costs as much as a short run. The SDK still negotiates the protocol, and serves the first request. A later
call takes the fast path only if it declares the same protocol as a request that the SDK accepted, and has nothing but
a name and arguments. Every other message goes to the SDK, which also words the refusals.
"""

import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import anyio
import mcp_types as types
import msgspec
from mcp.server.context import CallNext, HandlerResult
from mcp.server.session import ServerSession
from mcp_types.methods import serialize_server_result

from mcp_codemode.common import jsonio
from mcp_codemode.common.models import Json
from mcp_codemode.server import long_numbers
from mcp_codemode.server.adapter import McpAdapter
from mcp_codemode.server.handshake import Context, is_modern
from mcp_codemode.server.host_request import ToolResponse
from mcp_codemode.server.startup_cache.request_keys import protocol_meta

logger = logging.getLogger(__name__)


class _CallParams(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    arguments: Json = {}
    meta: Json = msgspec.field(name="_meta", default_factory=dict)


class _CallMessage(msgspec.Struct, tag_field="method", tag="tools/call"):
    jsonrpc: Literal["2.0"]
    id: int | str
    params: _CallParams


class _CancelParams(msgspec.Struct, rename="camel"):
    request_id: int | str


class _CancelMessage(msgspec.Struct, tag_field="method", tag="notifications/cancelled"):
    params: _CancelParams


_decode = msgspec.json.Decoder(_CallMessage | _CancelMessage, float_hook=jsonio.read_number).decode


@dataclass(frozen=True)
class _AcceptedRequest:
    """A request that the SDK has served. Its context is the template for those on the fast path."""

    protocol_meta: Json
    context: Context


class _FastPathSession:
    """The part of the SDK's session that `HostRequest` uses, for a request that the SDK has not seen."""

    def __init__(
        self, sdk_session: ServerSession, progress_token: int | str | None, send: Callable[[Json], Awaitable[None]]
    ) -> None:
        self.client_capabilities = sdk_session.client_capabilities
        self._sdk_session = sdk_session
        self._progress_token = progress_token
        self._send = send

    async def send_request(self, request: types.ServerRequest, result: type[types.Result], **_: object) -> types.Result:
        # The related request's id can be left out, because stdio has one stream for all requests.
        return await self._sdk_session.send_request(request, result)

    async def report_progress(self, progress: float, total: float | None, message: str | None) -> None:
        if self._progress_token is None:
            return
        params = {"progressToken": self._progress_token, "progress": progress, "total": total, "message": message}
        given = {key: value for key, value in params.items() if value is not None}
        await self._send({"method": "notifications/progress", "params": given})


class StdioFastPath:
    """Sees each of the host's lines before the SDK does."""

    def __init__(
        self, adapter: McpAdapter, write: Callable[[bytes], Awaitable[None]], start_task: Callable[..., object]
    ) -> None:
        self._adapter = adapter
        self._write = write
        self._start_task = start_task
        self._accepted: _AcceptedRequest | None = None
        self._in_progress: dict[str, anyio.CancelScope] = {}
        adapter.server.middleware.append(self._note_accepted)

    async def _note_accepted(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        if ctx.method == "initialize":
            self._accepted = None
        result = await call_next(ctx)
        if ctx.method in ("tools/list", "tools/call"):
            params = ctx.params or {}
            self._accepted = _AcceptedRequest(protocol_meta(params.get("_meta") or {}), ctx)
        return result

    def take(self, line: bytes) -> bool:
        """Start serving the line if it is an ordinary tool call. Return False if the SDK must have it."""
        try:
            message = _decode(line)
        except (ValueError, RecursionError):
            return False
        if isinstance(message, _CancelMessage):
            scope = self._in_progress.get(str(message.params.request_id))
            if scope:
                scope.cancel()
            return False  # The cancelled request may be one of the SDK's.

        context = self._context_for(message)
        if context is None:
            return False
        scope = anyio.CancelScope()
        self._in_progress[str(message.id)] = scope
        self._start_task(self._serve, context, message.params, scope)
        return True

    def _context_for(self, call: _CallMessage) -> Context | None:
        """Return the context that the SDK would have made for a call, or None if the SDK must judge the call."""
        if self._accepted is None or str(call.id) in self._in_progress:
            return None
        if protocol_meta(call.params.meta) != self._accepted.protocol_meta:
            return None
        progress_token = call.params.meta.get("progressToken")
        if type(progress_token) not in (int, str, type(None)):
            return None
        template = self._accepted.context
        session = cast(ServerSession, _FastPathSession(template.session, progress_token, self._send))
        meta = cast(Any, {**call.params.meta, "progress_token": progress_token})
        return replace(template, session=session, method="tools/call", params=None, request_id=call.id, meta=meta)

    async def _serve(self, context: Context, params: _CallParams, scope: anyio.CancelScope) -> None:
        try:
            with scope:
                response = await self._call_tool(context, params)
        finally:
            del self._in_progress[str(context.request_id)]
        if not scope.cancel_called:  # The protocol wants no response to a cancelled request.
            await self._send({"id": context.request_id, **response})

    async def _call_tool(self, context: Context, params: _CallParams) -> Json:
        try:
            sdk_params = types.CallToolRequestParams(name=params.name, arguments=params.arguments)
            result = await self._adapter.call_tool(context, sdk_params)
            return {"result": self._serialize(result, context)}
        except Exception:
            logger.exception("A tool call failed unexpectedly")
            return {"error": {"code": types.INTERNAL_ERROR, "message": "Internal server error"}}

    def _serialize(self, result: ToolResponse, context: Context) -> Json:
        dumped = result.model_dump(by_alias=True, mode="json", exclude_none=True)
        serialized = serialize_server_result("tools/call", context.protocol_version, dumped)
        if is_modern(context):
            server_info = {types.SERVER_INFO_META_KEY: self._adapter.server.server_info_stamp}
            serialized["_meta"] = server_info | serialized.get("_meta", {})
        return serialized

    async def _send(self, message: Json) -> None:
        line = jsonio.dumps({"jsonrpc": "2.0", **message}) + b"\n"
        await self._write(long_numbers.unmark_message(line))
