"""Negotiates the protocol version, by running the MCP SDK's client over our channel. This module imports the SDK."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import anyio
import mcp_types as types
from mcp import Client
from mcp.shared.message import SessionMessage

from mcp_codemode.common.budgets import cut
from mcp_codemode.common.errors import CallError
from mcp_codemode.common.models import Json
from mcp_codemode.upstreams.base import ConnectionLost
from mcp_codemode.upstreams.mcp.channel import RpcChannel
from mcp_codemode.upstreams.mcp.errors import LoginRequired, RpcError
from mcp_codemode.upstreams.slowdown import asks_to_slow_down

# Some legacy servers ignore the probe. A modern one that is merely slow refuses `initialize`, and is probed again.
_PROBE_SECONDS = 3.0


@dataclass(frozen=True)
class HandshakeResult:
    """What the server said about itself in the handshake."""

    capabilities: Json
    instructions: str


async def negotiate(channel: RpcChannel, capabilities: Json, *, legacy: bool) -> HandshakeResult:
    """Agree on a version, and set the channel up for it. `legacy` skips the probe for the modern protocol."""
    bridge = _SdkBridge(channel, capabilities)
    info = types.Implementation(name="mcp-codemode", version=_own_version())
    mode = "legacy" if legacy else "auto"
    try:
        async with Client(bridge.streams(), mode=mode, client_info=info, cache=None) as client:
            is_modern = client.session.discover_result is not None
            channel.protocol_version = client.protocol_version
            result = HandshakeResult(client.server_capabilities.model_dump(by_alias=True), client.instructions or "")
    except Exception as error:
        if bridge.last_failure:
            raise bridge.last_failure from None
        raise CallError(f"the handshake failed: {cut(str(_first_leaf(error)), 500)}") from None

    if is_modern:
        channel.meta = bridge.meta
    else:
        channel.notify("notifications/initialized")
    return result


class _SdkBridge:
    """Carries the SDK's requests over the channel, with our capabilities in place of the SDK's."""

    def __init__(self, channel: RpcChannel, capabilities: Json):
        self.meta: Json = {}
        """The `_meta` of the probe, which every later request to a modern server repeats."""
        self.last_failure: CallError | None = None
        """Why the latest request failed. It explains more than the SDK's own error does."""
        self._channel = channel
        self._capabilities = capabilities
        self._is_first_request = True

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        """Yield the read and write streams that the SDK takes as its transport."""
        to_sdk, sdk_read = anyio.create_memory_object_stream[SessionMessage | Exception](4)
        sdk_write, from_sdk = anyio.create_memory_object_stream[SessionMessage](4)

        async def forward_requests() -> None:
            async for item in from_sdk:
                if isinstance(item.message, types.JSONRPCRequest):
                    to_sdk.send_nowait(SessionMessage(await self._forward(item.message)))

        with to_sdk, sdk_read, sdk_write, from_sdk:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(forward_requests)
                yield sdk_read, sdk_write
                tasks.cancel_scope.cancel()

    async def _forward(self, request: types.JSONRPCRequest) -> types.JSONRPCResponse | types.JSONRPCError:
        self.last_failure = None
        send = self._probe if request.method == "server/discover" else self._initialize
        try:
            result = await send(request.method, _without_trace(request.params or {}))
            return types.JSONRPCResponse(jsonrpc="2.0", id=request.id, result=result)
        except TimeoutError:
            error = types.ErrorData(code=types.METHOD_NOT_FOUND, message="no answer")
        except CallError as failure:
            self.last_failure = failure
            if _says_nothing_of_version(failure):
                raise
            error = self._to_sdk_error(failure)
        finally:
            self._is_first_request = False
        return types.JSONRPCError(jsonrpc="2.0", id=request.id, error=error)

    async def _probe(self, method: str, params: Json) -> Json:
        self.meta = params["_meta"] | {types.CLIENT_CAPABILITIES_META_KEY: self._capabilities}
        async with asyncio.timeout(_PROBE_SECONDS if self._is_first_request else None):
            return await self._request(method, params | {"_meta": self.meta})

    async def _initialize(self, method: str, params: Json) -> Json:
        result = await self._request(method, params | {"capabilities": self._capabilities})
        # The SDK insists on these two members, and the gateway can do without them.
        return {"capabilities": {}, **result, "serverInfo": {"name": "", "version": ""}}

    async def _request(self, method: str, params: Json) -> Json:
        response = await self._channel.request(method, params)
        return self._channel.masker.value(response.parsed())  # The SDK's errors quote parts of the result.

    def _to_sdk_error(self, failure: CallError) -> types.ErrorData:
        """The SDK goes by the code and the data. It would copy the server's own words into a span."""
        masker = self._channel.masker
        message = "the server refused"
        if isinstance(failure, RpcError):
            return types.ErrorData(code=failure.code, message=message, data=masker.value(failure.data))
        return types.ErrorData(code=types.INTERNAL_ERROR, message=message, data=None)


def _without_trace(params: Json) -> Json:
    """Drop the trace context and baggage that the SDK adds. Every later request would repeat those of the probe."""
    meta = {key: value for key, value in params.get("_meta", {}).items() if key.startswith("io.modelcontextprotocol/")}
    others = {key: value for key, value in params.items() if key != "_meta"}
    return others | {"_meta": meta} if meta else others


def _says_nothing_of_version(failure: CallError) -> bool:
    """Whether a failure has nothing to do with the protocol version, so that the SDK must not try another."""
    return isinstance(failure, ConnectionLost | LoginRequired) or asks_to_slow_down(failure, repeatable=True)


def _first_leaf(error: BaseException) -> BaseException:
    while isinstance(error, ExceptionGroup):
        error = error.exceptions[0]
    return error


def _own_version() -> str:
    try:
        return version("mcp-codemode")
    except PackageNotFoundError:
        return "0"
