"""The Streamable HTTP transport: each request is a POST, answered with JSON or with an event stream of its own."""

import asyncio
from dataclasses import dataclass

import anyio
import httpx2
from mcp.shared import inbound

from mcp_codemode.common import jsonio
from mcp_codemode.common.errors import CallError
from mcp_codemode.common.models import MAX_RESULT_BYTES, Json
from mcp_codemode.upstreams.base import ConnectionLost
from mcp_codemode.upstreams.http_body import read_body
from mcp_codemode.upstreams.mcp import wire
from mcp_codemode.upstreams.mcp.channel import PendingRequest, RpcChannel
from mcp_codemode.upstreams.mcp.endpoint import McpEndpoint, is_event_stream, read_events
from mcp_codemode.upstreams.mcp.http import (
    GET_HEADERS,
    POST_HEADERS,
    RPC_ERROR_BYTES,
    HttpTransport,
    discard_body,
    is_gateways_own,
    rpc_error_in,
)

_RESUME_ATTEMPTS = 3
_SHORTEST_RETRY_MS = 10
_LONGEST_RETRY_MS = 60_000
_LONGEST_LISTEN_PAUSE_SECONDS = 60
_LISTEN_OPEN_SECONDS = 0.5
"""How long later requests wait for the GET stream to open. What the server announces before then is lost."""


@dataclass
class _StreamPosition:
    """Where an event stream can be resumed, and how long the server wants us to wait before that."""

    last_event_id: str | None = None
    retry_seconds: float = 1.0


class StreamableTransport(HttpTransport):
    """Posts each message to the server's URL. For a legacy server it also holds a session and a GET stream."""

    def __init__(self, channel: RpcChannel, endpoint: McpEndpoint):
        super().__init__(channel, endpoint)
        self._session_id: str | None = None
        self._is_listening = False
        self._accepted: set[PendingRequest] = set()
        """The requests that got 202 Accepted. Their responses are to come on the GET stream."""

    def _start(self) -> None:
        """Nothing is opened before the first request."""

    async def _end_session(self) -> None:
        if self._session_id:
            async with self._endpoint.open("DELETE", self._session_headers(), wait_if_limited=False):
                pass

    def send(self, message: Json, request: PendingRequest | None) -> None:
        if message.get("method") == "notifications/cancelled" and self._channel.is_modern:
            return  # A modern server learns of a cancellation when the request's stream closes.
        super().send(message, request)

    async def _post(self, message: Json, request: PendingRequest | None) -> None:
        position = _StreamPosition()
        headers = POST_HEADERS | self._session_headers() | self._routing_headers(message) | _trace_headers(message)
        body = jsonio.dumps(message)
        try:
            async with self._endpoint.open("POST", headers, body, wait_if_limited=is_gateways_own(request)) as response:
                if message.get("method") == "initialize":
                    self._session_id = response.headers.get("mcp-session-id")
                if request is None:
                    await discard_body(response)
                elif is_event_stream(response):
                    await self._read_stream(response, position, request)
                elif response.status_code == 202 and self._is_listening:
                    await discard_body(response)
                    self._expect_on_get_stream(request)
                    return
                else:
                    await self._read_json(response, request)
        except ConnectionLost:
            if position.last_event_id is None:  # Otherwise the stream is resumed below.
                raise
        except CallError as error:
            # While a connection is being set up, a refusal is its cause of failure, and is shown as it is.
            if self._channel.has_listed_tools and await self._is_own_session_forgotten(error):
                raise self._end_forgotten_session(error) from None
            raise

        if request:
            await self._resume_until_answered(position, request)
        elif message.get("method") == "notifications/initialized":
            await self._start_listening()

    async def _is_own_session_forgotten(self, error: CallError) -> bool:
        if not self._session_id:
            return False
        return await self._is_session_forgotten(error, POST_HEADERS | self._session_headers())

    def _session_headers(self) -> dict[str, str]:
        headers = {}
        if self._session_id:
            headers["mcp-session-id"] = self._session_id
        if self._channel.protocol_version:
            headers["mcp-protocol-version"] = self._channel.protocol_version
        return headers

    def _routing_headers(self, message: Json) -> dict[str, str]:
        """Return the headers in which a request to a modern server repeats parts of its body."""
        params = message.get("params", {})
        version = params.get("_meta", {}).get("io.modelcontextprotocol/protocolVersion")
        if version is None:
            return {}
        method = message["method"]
        headers = {"mcp-protocol-version": version, "mcp-method": method}
        name_key = inbound.NAME_BEARING_METHODS.get(method)
        if name_key:
            headers["mcp-name"] = inbound.encode_header_value(params[name_key])
        if method == "tools/call":
            schema = self._channel.tool_definitions.get(params["name"], {}).get("inputSchema")
            if inbound.find_invalid_x_mcp_header(schema) is None:
                headers |= inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), params["arguments"])
        return headers

    def _resume_headers(self, position: _StreamPosition) -> dict[str, str]:
        headers = GET_HEADERS | self._session_headers()
        if position.last_event_id and position.last_event_id.isascii():
            headers["last-event-id"] = position.last_event_id
        return headers

    async def _read_json(self, response: httpx2.Response, request: PendingRequest) -> None:
        body = await read_body(response, MAX_RESULT_BYTES)
        if len(body) > MAX_RESULT_BYTES:
            raise wire.too_large()
        if self._session_id and len(body) <= RPC_ERROR_BYTES:
            error = rpc_error_in(body)
            if error:
                raise error  # The caller checks whether it means that the session is forgotten.
        self._channel.receive(body, request)
        if not request.future.done():
            kind = response.headers.get("content-type", "no content")
            message = f"the server answered HTTP {response.status_code} with {kind}, which is not an MCP response"
            raise CallError(message, "unknown", status=response.status_code)

    async def _read_stream(
        self, response: httpx2.Response, position: _StreamPosition, request: PendingRequest | None
    ) -> None:
        async for event in read_events(response, self._channel.throttle):
            if event.id:
                position.last_event_id = event.id
            if event.retry_ms is not None:
                position.retry_seconds = min(max(event.retry_ms, _SHORTEST_RETRY_MS), _LONGEST_RETRY_MS) / 1000
            if event.name == "message" and event.data:
                self._channel.receive(event.data, request)

    async def _resume_until_answered(self, position: _StreamPosition, request: PendingRequest) -> None:
        """Resume a stream that closed before its response. This fetches the response, and never repeats the request."""
        failures = 0
        while not request.future.done():
            if position.last_event_id is None or failures == _RESUME_ATTEMPTS:
                raise ConnectionLost("the response ended without a result", delivered=True)
            await asyncio.sleep(position.retry_seconds)
            try:
                async with self._endpoint.open("GET", self._resume_headers(position)) as response:
                    failures = 0
                    await self._read_stream(response, position, request)
            except ConnectionLost:
                failures += 1
            except CallError as error:
                if error.outcome == "unknown":
                    raise
                cause = f"the response broke off and could not be resumed: {error}"
                raise ConnectionLost(cause, delivered=True) from None

    async def _start_listening(self) -> None:
        opened = asyncio.Event()
        self._is_listening = True
        self._spawn(self._listen(opened))
        with anyio.move_on_after(_LISTEN_OPEN_SECONDS):
            await opened.wait()

    async def _listen(self, opened: asyncio.Event) -> None:
        """Keep open the GET stream, on which a legacy server announces changes. Return if the server has none."""
        position = _StreamPosition()
        pause = 0.0
        while True:
            try:
                async with self._endpoint.open("GET", self._resume_headers(position)) as response:
                    opened.set()
                    await self._read_stream(response, position, None)
                pause = 0
            except CallError as error:
                if opened.is_set() and await self._is_own_session_forgotten(error):
                    self._end_forgotten_session(error)
                if not opened.is_set() or error.status == 405:
                    opened.set()
                    self._is_listening = False
                    self._fail_accepted()
                    return
                pause = min(pause * 2 + 1, _LONGEST_LISTEN_PAUSE_SECONDS)

            # Without an event id, the server does not replay what we missed.
            has_failed_twice = pause > 1
            if position.last_event_id is None or has_failed_twice:
                self._fail_accepted()
            await asyncio.sleep(position.retry_seconds + pause)

    def _expect_on_get_stream(self, request: PendingRequest) -> None:
        self._accepted.add(request)
        request.future.add_done_callback(lambda _: self._accepted.discard(request))

    def _fail_accepted(self) -> None:
        for request in self._accepted:
            request.fail(ConnectionLost("the stream that was to carry the answer ended", delivered=True))


def _trace_headers(message: Json) -> dict[str, str]:
    """Repeat a call's trace context as headers, for proxies and for servers that do not read `_meta`."""
    meta = message.get("params", {}).get("_meta", {})
    return {name: meta[name] for name in ("traceparent", "tracestate") if name in meta}
