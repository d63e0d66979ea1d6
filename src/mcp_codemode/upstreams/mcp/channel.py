"""JSON-RPC over one connection. A response resolves its caller's future directly, with no task in between."""

import asyncio
import re
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from mcp_codemode.common import jsonio
from mcp_codemode.common.errors import CallError
from mcp_codemode.common.input_throttle import InputThrottle
from mcp_codemode.common.models import Json, UserChannel
from mcp_codemode.common.secrets import Masker
from mcp_codemode.upstreams.base import ConnectionLost
from mcp_codemode.upstreams.mcp import wire
from mcp_codemode.upstreams.mcp.errors import RpcError

MAX_SERVER_REQUESTS = 100
"""How many of the server's requests may wait for our answer at once."""
MAX_SERVER_MESSAGE_BYTES = 256 * 1024
"""The largest request or notification that is taken from the server."""

# What the throttle charges for input that we did not ask for. This allows 10,000 messages a second, or 200 requests.
_MESSAGE_SECONDS = 0.0001
_SERVER_REQUEST_SECONDS = 0.005
_PARSE_TIME_FACTOR = 5
"""A message that is slow to parse is charged this many times the time that it took."""

_ABANDONED_SECONDS = 30.0
"""How long a server is assumed to go on with a cancelled call. That call's questions must not reach another caller."""
_INVALID_REQUEST = -32600
_PROGRESS_CHARS = 4000
_MAX_ID_DIGITS = 18
_CLIENT_METHODS = ("initialize", "server/", "tools/", "prompts/", "resources/", "subscriptions/", "tasks/")
_LOOKS_LIKE_RESPONSE = re.compile(rb'\{.{0,100}"result"')


@dataclass(eq=False, slots=True)
class PendingRequest:
    """One of our requests that is waiting for its response."""

    id: int
    future: asyncio.Future[wire.McpResponse]
    user_channel: UserChannel | None
    """The run that made the call, or None for the gateway's own requests."""
    end_offset: int = 0
    """On stdio, where the request ends in the stream of bytes written to the server."""
    size: int = 0
    """On stdio, the request's length in bytes."""

    def fail(self, error: CallError) -> None:
        if not self.future.done():
            self.future.set_exception(error)


class _AbandonedCall(NamedTuple):
    """A call that was cancelled before the server answered it."""

    user_channel: UserChannel
    cancelled_at: float


class Transport(Protocol):
    """Carries messages to the server. It passes what it receives to the channel, and ends the channel if it breaks."""

    def send(self, message: Json, request: PendingRequest | None) -> None: ...


class RpcChannel:
    """Sends requests, matches responses to them, and dispatches the server's own requests and notifications."""

    transport: Transport

    def __init__(self, masker: Masker | None = None) -> None:
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[CallError] = self._loop.create_future()
        """Resolves, with the reason, once no more requests may be sent."""
        self.pending: dict[int, PendingRequest] = {}
        self.messages_received = 0
        self.throttle = InputThrottle()
        """Tells the transport when to pause reading. Responses to our requests are free, and all else is charged."""
        self.masker = masker or Masker()
        """Masks progress and questions, which reach the user without passing through `MaskedUpstream`."""
        self.protocol_version: str | None = None
        self.meta: Json | None = None
        """The `_meta` that every request to a modern server carries. None for a legacy server."""
        self.tool_definitions: dict[str, Json] = {}
        """The listed tools by name. Their schemas can ask for arguments to be repeated as HTTP headers."""
        self.has_listed_tools = False
        self.on_notification: Callable[[str], None] = lambda method: None
        self.on_request: Callable[[str, Json, UserChannel | None], Coroutine[Any, Any, Json]] | None = None
        self._last_id = 0
        self._abandoned: dict[int, _AbandonedCall] = {}
        """By request id, oldest first."""
        self._answering: dict[asyncio.Task[None], object] = {}
        """Each task that is answering a request from the server, with that request's id."""

    @property
    def is_modern(self) -> bool:
        return self.meta is not None

    async def request(
        self, method: str, params: Json, user_channel: UserChannel | None = None, meta: Json | None = None
    ) -> wire.McpResponse:
        """Send a request and return its response. `meta` replaces the channel's own. Raises `CallError`."""
        if self.ended.done():
            raise self.lost(delivered=False)
        self._last_id += 1
        request_id = self._last_id
        meta = meta or self.meta
        if user_channel and user_channel.progress:
            meta = {**(meta or {}), "progressToken": request_id}
        if meta:
            params = {**params, "_meta": meta | params.get("_meta", {})}

        request = PendingRequest(request_id, self._loop.create_future(), user_channel)
        self.pending[request_id] = request
        # Each call may bring a question and some logs without slowing a fan-out down.
        self.throttle.credit(2 * _SERVER_REQUEST_SECONDS)
        try:
            self.transport.send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}, request)
            return await request.future
        except asyncio.CancelledError:
            if user_channel and request.future.cancelled():
                self._abandon(request_id, user_channel)
            raise
        finally:
            del self.pending[request_id]

    def notify(self, method: str, params: Json | None = None) -> None:
        message: Json = {"method": method}
        if params:
            message["params"] = params
        self._send(message)

    def end(self, reason: CallError) -> None:
        """Refuse further requests. Those that are pending may still get their responses."""
        if not self.ended.done():
            self.ended.set_result(reason)

    def close(self) -> None:
        """End the channel, and fail the requests that are still pending."""
        self.end(CallError("the connection was closed"))
        for request in self.pending.values():
            request.fail(self.lost(delivered=True))
        for task in self._answering:
            task.cancel()

    def pending_calls(self) -> list[asyncio.Future[wire.McpResponse]]:
        """Return the futures of the pending requests that a run made, leaving out the gateway's own."""
        return [request.future for request in self.pending.values() if request.user_channel]

    def lost(self, *, delivered: bool) -> ConnectionLost:
        """Return the error for a request on this channel, which has ended."""
        return ConnectionLost(str(self.ended.result()), delivered=delivered)

    def receive(self, data: bytes, origin: PendingRequest | None = None) -> bool:
        """Handle one line, body or event. Return False if it was not protocol, but other output.

        `origin` is the request whose HTTP response carried the data.
        """
        started = time.thread_time()
        try:
            messages = wire.decode(data)
        except CallError as error:
            self._charge(_SERVER_REQUEST_SECONDS, len(data), started)
            return self._fail_unreadable(data, origin, error)
        if not any(self._is_awaited_result(message) for message, _ in messages):
            self._charge(_MESSAGE_SECONDS * max(len(messages), 1), len(data), started)
        if not messages and _LOOKS_LIKE_RESPONSE.match(data):
            return self._fail_unreadable(data, origin, CallError("the server's answer is not valid JSON", "unknown"))

        received_before = self.messages_received
        for message, message_json in messages:
            if message.result is None and b'"jsonrpc"' not in message_json:
                continue  # Servers log to stdout, sometimes as JSON.
            if message.method is None:
                self._take_response(message, message_json, origin)
            elif message.method.startswith(_CLIENT_METHODS):
                continue  # The server has logged a request that we sent.
            elif message.id is None:
                self._take_notification(message, len(message_json))
            else:
                self._take_request(message, len(message_json), origin)
            self.messages_received += 1
        return self.messages_received > received_before

    def fail_request(self, request_id: int | None, error: CallError) -> bool:
        """Fail the request whose response cannot be read. Return False if there is no such request."""
        request = self._find_pending(request_id)
        if request is None:
            return False
        request.fail(error)
        return True

    def _send(self, message: Json) -> None:
        """Send a message that gets no response: a notification, or our answer to the server."""
        if not self.ended.done():
            self.transport.send({"jsonrpc": "2.0", **message}, None)

    def _charge(self, least_seconds: float, size: int, parse_started: float) -> None:
        parse_seconds = time.thread_time() - parse_started
        self.throttle.charge(max(least_seconds, _PARSE_TIME_FACTOR * parse_seconds), size)

    def _is_awaited_result(self, message: wire.RpcMessage) -> bool:
        if message.method is not None or message.result is None:
            return False
        request = self._find_pending(message.id)
        if request:
            return not request.future.done()
        return isinstance(message.id, int) and message.id in self._abandoned

    def _fail_unreadable(self, data: bytes, origin: PendingRequest | None, error: CallError) -> bool:
        if origin:
            return self.fail_request(origin.id, error)
        request_id = wire.find_response_id(data[: wire.EDGE_BYTES], data[-wire.EDGE_BYTES :])
        return self.fail_request(request_id, error)

    def _find_pending(self, request_id: object) -> PendingRequest | None:
        if isinstance(request_id, int):
            return self.pending.get(request_id)
        # Some servers send our id back as a string.
        if isinstance(request_id, str) and request_id.isdecimal() and len(request_id) <= _MAX_ID_DIGITS:
            return self.pending.get(int(request_id))
        return None

    def _take_response(self, message: wire.RpcMessage, data: bytes, origin: PendingRequest | None) -> None:
        request_id = message.id
        if request_id is None and origin:
            request_id = origin.id
        request = self._find_pending(request_id)
        if request is None:
            if isinstance(request_id, int):
                self._abandoned.pop(request_id, None)
        elif message.error is not None:
            request.fail(RpcError(message.error))
        elif not request.future.done():
            request.future.set_result(wire.McpResponse(message.result or wire.ResultPayload(), data))

    def _take_notification(self, message: wire.RpcMessage, size: int) -> None:
        if size > MAX_SERVER_MESSAGE_BYTES:
            return
        if message.method == "notifications/progress":
            self._report_progress(_params_of(message))
        elif message.method == "notifications/cancelled":
            self._cancel_answer(_params_of(message).get("requestId"))
        else:
            self.on_notification(message.method or "")

    def _report_progress(self, params: Json) -> None:
        request = self._find_pending(params.get("progressToken"))
        if request is None or request.user_channel is None or request.user_channel.progress is None:
            return
        progress = _finite_number(params.get("progress"))
        if progress is None:
            return
        text = params.get("message")
        message = self.masker.shortened(text, _PROGRESS_CHARS) if isinstance(text, str) else None
        request.user_channel.progress(progress, _finite_number(params.get("total")), message)

    def _take_request(self, message: wire.RpcMessage, size: int, origin: PendingRequest | None) -> None:
        self.throttle.charge(_SERVER_REQUEST_SECONDS)
        request_id = message.id
        if not isinstance(request_id, int | float | str) or len(str(request_id)) > MAX_SERVER_MESSAGE_BYTES:
            return  # Even a refusal would have to repeat this id.
        if size > MAX_SERVER_MESSAGE_BYTES:
            reason = f"the request is over the {MAX_SERVER_MESSAGE_BYTES >> 10} KB limit"
            self._send_error(request_id, _INVALID_REQUEST, reason)
            return
        if len(self._answering) >= MAX_SERVER_REQUESTS:
            reason = f"{MAX_SERVER_REQUESTS} requests are waiting for an answer already"
            self._send_error(request_id, _INVALID_REQUEST, reason)
            return

        user_channel = origin.user_channel if origin else self._only_caller()
        task = self._loop.create_task(self._answer(request_id, message.method or "", _params_of(message), user_channel))
        self._answering[task] = request_id
        task.add_done_callback(self._answering.pop)

    async def _answer(self, request_id: object, method: str, params: Json, user_channel: UserChannel | None) -> None:
        try:
            result = await self.on_request(method, params, user_channel) if self.on_request else {}
        except RpcError as error:
            self._send_error(request_id, error.code, str(error))
        else:
            self._send({"id": request_id, "result": result})

    def _cancel_answer(self, cancelled_id: object) -> None:
        for task, request_id in self._answering.items():
            if request_id == cancelled_id:
                task.cancel()

    def _send_error(self, request_id: object, code: int, reason: str) -> None:
        self._send({"id": request_id, "error": {"code": code, "message": reason}})

    def _only_caller(self) -> UserChannel | None:
        """Return the one run that the server may be working for, or None if there are none or several.

        On stdio and SSE, a request from the server does not say which call it belongs to.
        """
        waiting = {request.user_channel for request in self.pending.values() if request.user_channel}
        self._forget_old_abandoned()
        gave_up = {call.user_channel for call in self._abandoned.values()}
        if len(waiting) == 1 and gave_up <= waiting:
            return waiting.pop()
        return None

    def _abandon(self, request_id: int, user_channel: UserChannel) -> None:
        self._forget_old_abandoned()
        self._abandoned[request_id] = _AbandonedCall(user_channel, self._loop.time())
        self.notify("notifications/cancelled", {"requestId": request_id, "reason": "the caller gave up"})

    def _forget_old_abandoned(self) -> None:
        cutoff = self._loop.time() - _ABANDONED_SECONDS
        expired = []
        for request_id, call in self._abandoned.items():
            if call.cancelled_at >= cutoff:
                break
            expired.append(request_id)
        for request_id in expired:
            del self._abandoned[request_id]


def _finite_number(value: object) -> float | None:
    """Return the value if a float can hold it. JSON can spell larger numbers, which could not be sent to the host."""
    if isinstance(value, int | float) and abs(value) <= sys.float_info.max:
        return value
    return None


def _params_of(message: wire.RpcMessage) -> Json:
    with suppress(ValueError):
        params = jsonio.loads(message.params or b"{}")
        if isinstance(params, dict):
            return params
    return {}
