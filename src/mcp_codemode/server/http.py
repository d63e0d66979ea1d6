"""Serves any number of hosts over streamable HTTP. Stopping lets the runs in progress finish first."""

import asyncio
import logging
import socket
from collections.abc import Callable
from functools import partial

import anyio
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcp_codemode.common.callers import Identity, is_team_caller
from mcp_codemode.common.errors import ConfigError, StoreError
from mcp_codemode.config.http_token import token_path
from mcp_codemode.gateway import GatewayRuntime
from mcp_codemode.runs.callers import CallerState
from mcp_codemode.runs.team import CallerRemoved
from mcp_codemode.server import long_numbers
from mcp_codemode.server.adapter import McpAdapter
from mcp_codemode.server.handshake import Context
from mcp_codemode.server.http_access import HttpAccess
from mcp_codemode.server.http_auth import RETRY_AFTER, error_response
from mcp_codemode.server.http_listener import (
    FLUSH_SECONDS,
    MAX_CONNECTIONS,
    HttpListener,
    answer_and_close,
    connection_of,
)
from mcp_codemode.server.monitoring import MonitoringEndpoints
from mcp_codemode.server.oidc.tokens import METADATA_PATH
from mcp_codemode.server.quotas import MAX_BODY_BYTES, CallerQuota, HttpRefusal

logger = logging.getLogger(__name__)

CONSOLE_PATH = "/console"
METRICS_PATH = "/metrics"

_SESSION_HEADER = "mcp-session-id"


class _HttpApp:
    """The ASGI app. It authenticates a request, holds it to its caller's quota, and hands it to the SDK."""

    def __init__(self, runtime: GatewayRuntime, access: HttpAccess, console: ASGIApp | None) -> None:
        self._runtime = runtime
        self._access = access
        self._console = console
        self._adapter = McpAdapter(runtime, self._caller_of, shared=True)
        # The SDK counts all callers' sessions together, so one could shut the rest out. A `CallerQuota` counts its own.
        self._sdk_sessions = StreamableHTTPSessionManager(
            self._adapter.server, max_request_body_size=MAX_BODY_BYTES, max_sessions=None
        )
        self._monitoring = MonitoringEndpoints(runtime)
        self._quotas: dict[str, CallerQuota] = {}
        self._open_posts = 0
        self._is_stopped = False

    def _caller_of(self, context: Context) -> CallerState:
        assert context.request
        caller: CallerState = context.request.scope["caller"]
        return caller

    def _forget(self, listener: HttpListener, caller: str) -> None:
        self._quotas.pop(caller, None)
        self._adapter.list_changes.forget(caller)
        listener.dismiss(caller)

    async def run(self, listener: HttpListener) -> None:
        """Run the gateway and the listener until the gateway's `closing` is set, then stop both in good order."""
        self._runtime.callers.on_forget.append(partial(self._forget, listener))
        async with self._runtime, anyio.create_task_group() as tasks:
            async with self._sdk_sessions.run():
                tasks.start_soon(listener.serve)
                await self._runtime.closing.wait()
                await self._finish_requests()
                self._is_stopped = True
            if listener.started:
                await listener.shutdown()
            tasks.cancel_scope.cancel()

    async def _finish_requests(self) -> None:
        """Let the runs in progress end, and their replies leave."""
        await self._runtime.runs.close(self._runtime.limits.run_seconds + FLUSH_SECONDS)
        await self._adapter.requests.close(FLUSH_SECONDS)
        self._adapter.list_changes.close()
        with anyio.move_on_after(FLUSH_SECONDS):
            while self._open_posts:
                await anyio.sleep(0.01)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        response = self._access.authenticator.check_host_and_origin(request)
        if response is None:
            response = await self._public_response(scope["path"])
        if response is None and self._console and _is_console_path(scope["path"]):
            await self._console(scope, receive, send)
            return
        identity = response or await self._admit(request)
        if isinstance(identity, Response):
            await answer_and_close(identity, scope, receive, send)
            return
        if scope["path"] == METRICS_PATH:
            await answer_and_close(await self._monitoring.metrics(identity), scope, receive, send)
            return
        with self._runtime.callers.using(identity) as state:
            scope["caller"] = state
            self._adapter.list_changes.note_request(state)
            await self._serve_mcp(state.name, request, receive, send)

    async def _serve_mcp(self, caller: str, request: Request, receive: Receive, send: Send) -> None:
        scope = request.scope
        scope["ended"] = asyncio.get_running_loop().create_future()  # `HostRequest` cancels a legacy call on this.
        # With a user in the scope, the SDK lets nobody else use that user's legacy session.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=caller, scopes=[]))
        if caller not in self._quotas:
            self._quotas[caller] = CallerQuota(self._quotas.values())

        connection = connection_of(scope)
        is_post = request.method == "POST"
        if is_post:
            self._open_posts += 1
        try:
            if not connection.assign(caller):
                reason = "All the connections that you may have are busy. Nothing ran; retry when one ends."
                raise HttpRefusal(429, reason)
            with connection.busy():
                await self._pass_to_sdk(self._quotas[caller], request, receive, send)
        except HttpRefusal as refusal:
            await answer_and_close(_refusal_response(refusal), scope, receive, send)
        finally:
            if is_post:
                self._open_posts -= 1
            scope["ended"].set_result(None)

    async def _public_response(self, path: str) -> Response | None:
        """Return the response for a path that needs no token, and None for any other."""
        if path == "/health":
            return self._monitoring.health()
        if path == "/ready":
            return await self._monitoring.ready()
        if self._is_stopped:
            return PlainTextResponse("The gateway is shutting down.", 503)
        sign_in = self._access.sign_in
        if sign_in and path in (METADATA_PATH, f"{METADATA_PATH}/mcp"):
            return JSONResponse(sign_in.resource_metadata())
        if self._console and path == "/":
            return RedirectResponse(f"{CONSOLE_PATH}/")
        return None

    async def _admit(self, request: Request) -> Identity | Response:
        """Return who sent a request for MCP or the metrics that may go on, and the whole response for any other."""
        path = request.scope["path"]
        if _is_console_path(path):
            return PlainTextResponse("There is no console here. codemode.http.publicUrl turns it on.", 404)
        if path not in ("/mcp", "/mcp/", METRICS_PATH):
            return PlainTextResponse("Not found. MCP is at /mcp.", 404)
        identity = await self._access.authenticator.identify(request)
        if isinstance(identity, Response) or self._runtime.team is None or not is_team_caller(identity.name):
            return identity
        try:
            await self._runtime.team.admit(identity)
        except CallerRemoved as error:
            return error_response(str(error), 403)
        except StoreError as error:
            logger.warning("The caller %r cannot be admitted: %s", identity.name, error)
            return error_response("The gateway's store is unavailable, so nobody new is let in.", 503, RETRY_AFTER)
        return identity

    async def _pass_to_sdk(self, quota: CallerQuota, request: Request, receive: Receive, send: Send) -> None:
        """Read the body within the quota, and have the SDK answer. Raises `HttpRefusal`."""
        unread: list[Message] = []

        async def receive_for_sdk() -> Message:
            if unread:
                return unread.pop()
            return await receive()

        async def send_for_sdk(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] == 200:
                await self._track_session(quota, request, message)
            if "body" in message:  # The SDK sends each of its messages in one piece.
                message = {**message, "body": long_numbers.unmark_message(message["body"])}
            await send(message)

        with quota.using_session(request.headers.get(_SESSION_HEADER)):
            async with quota.admit(request.scope, receive) as body:
                unread.append({"type": "http.request", "body": long_numbers.mark_request(body)})
                await self._sdk_sessions.handle_request(request.scope, receive_for_sdk, send_for_sdk)

    async def _track_session(self, quota: CallerQuota, request: Request, response_start: Message) -> None:
        """Tell the quota of a session that a successful request has opened or ended."""
        session_id = request.headers.get(_SESSION_HEADER)
        if session_id:
            if request.method == "DELETE":
                quota.forget_session(session_id)
            return
        new_session_id = Headers(raw=response_start["headers"]).get(_SESSION_HEADER)
        if new_session_id:
            quota.add_session(new_session_id)
            await quota.evict_session_if_over_limit(self._sdk_sessions.handle_request, request.scope)


def _is_console_path(path: str) -> bool:
    return path == CONSOLE_PATH or path.startswith(f"{CONSOLE_PATH}/")


def _refusal_response(refusal: HttpRefusal) -> Response:
    headers = {"retry-after": "1"} if refusal.status == 429 else None
    return error_response(str(refusal), refusal.status, headers)


async def serve(
    runtime: GatewayRuntime,
    host: str,
    port: int,
    announce: Callable[[str], None],
    *,
    is_open: bool,
    create_console: Callable[[GatewayRuntime, HttpAccess], ASGIApp],
) -> None:
    """Serve until cancelled. `announce` tells the user a line. `create_console` is called if there is a team."""
    access = HttpAccess(runtime, host, is_open=is_open)
    settings = runtime.config.codemode.http
    server_socket = _listen(host, port)
    runtime.approvals.opens_browser = False
    app = _HttpApp(runtime, access, create_console(runtime, access) if runtime.team else None)
    # A run takes a connection, and a legacy host holds a second one for its stream.
    max_connections = max(MAX_CONNECTIONS, 2 * (settings.max_runs + settings.max_queued))
    running = asyncio.create_task(app.run(HttpListener(app, server_socket, max_connections)))

    if runtime.team:
        announce(f"The team's console is at {runtime.team.console_url}")
    if access.own_token is not None:
        announce(f"Clients must send `Authorization: Bearer` with the token in {token_path()}")
    if is_open:
        announce("With --open, every program on this machine can use your tools.")
    url_host = f"[{host}]" if ":" in host else host
    announce(f"Serving MCP at http://{url_host}:{server_socket.getsockname()[1]}/mcp")
    try:
        await asyncio.shield(running)  # A cancellation only sets `closing`, so that the runs can finish.
    finally:
        runtime.closing.set()
        await running


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host} port {port}: {error.strerror}. Change --host or --port.") from None
