"""An MCP server as an upstream. It reconnects when needed, and retries a call on a lost connection if safe."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from mcp_codemode.common import jsonio
from mcp_codemode.common.errors import AccountRequired, CallError, CodemodeError, UpstreamError
from mcp_codemode.common.models import (
    ElicitationSupport,
    Fault,
    Json,
    Listing,
    Prompt,
    Result,
    State,
    Status,
    UpstreamCall,
    UserChannel,
)
from mcp_codemode.common.secrets import Masker
from mcp_codemode.config.models import McpServer
from mcp_codemode.upstreams.base import (
    LIST_RESOURCES,
    READ_RESOURCE,
    ConnectionLost,
    UpstreamKey,
)
from mcp_codemode.upstreams.identity import Destination
from mcp_codemode.upstreams.login_storage import LoginStorage
from mcp_codemode.upstreams.mcp.connection import McpConnection
from mcp_codemode.upstreams.mcp.errors import LoginRequired, fault_of, would_fail_on_any_route
from mcp_codemode.upstreams.mcp.results import resource_result, tool_result
from mcp_codemode.upstreams.mcp.routes import routes_to_try
from mcp_codemode.upstreams.mcp.tasks import request_to_completion, requires_task
from mcp_codemode.upstreams.mcp.tools import is_app_only, wraps_result
from mcp_codemode.upstreams.mcp.wire import McpResponse

if TYPE_CHECKING:
    from mcp_codemode.upstreams.mcp.oauth import McpLogin

logger = logging.getLogger(__name__)
T = TypeVar("T")

_MAX_WAIT_SECONDS = 2.0
"""How long a call waits for a back-off to end, or for the listing that the call itself has changed."""
_STABLE_SECONDS = 10.0
"""A connection that ends sooner than this, with no call answered, counts as a failure to start."""
_EXIT_SECONDS = 0.5
"""How long a server that last exited after a single call gets to do so again, before it is sent a second call."""
_SLOW_START_SECONDS = 2.0
"""After this long, the status of a connecting server shows its last output."""
_MAX_FRUITLESS_CONNECTIONS = 3
"""A call gives up once it has lost more than this many connections that never answered anything."""
_MAX_COUNTED_FAILURES = 20
_NO_SECRETS: frozenset[str] = frozenset()


class _BackoffLimits(NamedTuple):
    """The longest pauses between attempts to connect, in seconds."""

    for_call: float
    unprompted: float


# Trying a URL is cheap, and its server may be back at any moment. Neither is true of starting a process.
_URL_BACKOFF = _BackoffLimits(for_call=1, unprompted=30)
_COMMAND_BACKOFF = _BackoffLimits(for_call=15, unprompted=300)


class McpUpstream:
    """Keeps at most one connection to an MCP server, which all runs of its account share."""

    def __init__(
        self,
        key: UpstreamKey,
        server: McpServer,
        config_path: Path | None = None,
        elicitation: ElicitationSupport | None = None,
        masker: Masker | None = None,
        login_storage: LoginStorage | None = None,
    ):
        self.name = key.server
        self.status = Status("failed", server.problem) if server.problem else Status()
        self.listing: Listing | None = None
        self._key = key
        self._server = server
        self._config_path = config_path
        self._elicitation = elicitation or ElicitationSupport()
        self._masker = masker or Masker()
        self._roots: list[Json] = []
        self._login_storage = login_storage
        self._login: McpLogin | None = None
        self._changed: Callable[[], None] = lambda: None
        self._connection: McpConnection | None = None
        """The connection that has listed its tools, if there is one."""
        self._connection_wanted = asyncio.Event()
        self._waiters: list[asyncio.Future[CodemodeError | None]] = []
        """The calls that wait for a connection. Each gets the reason why there is none, or None once there is one."""
        self._backoff = _URL_BACKOFF if server.url else _COMMAND_BACKOFF
        self._failures_in_a_row = 0
        self._next_attempt_at = 0.0
        self._exits_after_one_call = False
        self._is_stopped = False

    async def run(self, changed: Callable[[], None]) -> None:
        self._changed = changed
        try:
            if self._server.problem:
                changed()
                await asyncio.Event().wait()  # Only a reload can fix the config, and that replaces this upstream.
            while True:
                retry_seconds = await self._serve_one_connection()
                await self._wait_to_reconnect(retry_seconds)
        finally:
            self._is_stopped = True
            self._wake_waiters(UpstreamError("the gateway is shutting down"))

    async def request(self, call: UpstreamCall) -> Result:
        if call.tool is LIST_RESOURCES:
            return await self._list_resources()
        if call.tool is READ_RESOURCE:
            return resource_result(await self._read("resources/read", _traced({"uri": call.arguments["uri"]}, call)))
        if isinstance(call.tool, Prompt):
            params = {"name": call.tool.name, "arguments": call.arguments}
            prompt = await self._read("prompts/get", _traced(params, call))
            return Result(jsonio.dumps(prompt))
        response = await self._send_with_retries(partial(_call_tool, call), call)
        return tool_result(response, wrapped=wraps_result(call.tool.definition), raw=call.raw)

    def set_roots(self, roots: list[Json]) -> None:
        self._roots = roots
        if self._connection:
            self._connection.set_roots(roots)

    def destination(self) -> Destination | None:
        if self._login:
            return Destination(self._server, login_id=self._login.storage.login_id)
        if self._server.url or self._server.problem:
            return None
        return Destination(self._server)

    def secrets(self) -> frozenset[str]:
        return self._login.secrets if self._login else _NO_SECRETS

    # Connecting

    async def _serve_one_connection(self) -> float | None:
        """Connect, and serve until the connection ends.

        Return the seconds until the next unprompted attempt, or None to wait until a call needs a connection.
        """
        started = time.monotonic()
        try:
            reason = await self._try_routes(started)
        except UpstreamError as error:
            self._connection = None
            reason = error
        except Exception as error:
            logger.exception("%s: its connection failed unexpectedly", self.name)
            self._connection = None
            reason = UpstreamError(f"its connection failed unexpectedly: {error!r}")

        connection = self._connection
        self._connection = None
        if connection is None:
            self._exits_after_one_call = False
            self._record_disconnect(reason, fault_of(reason, is_remote=bool(self._server.url)), was_healthy=False)
            self._wake_waiters(reason)
            return min(2.0**self._failures_in_a_row, self._backoff.unprompted)

        self._exits_after_one_call = connection.requests_answered == 1 and not self._server.url
        if connection.ended_for_new_roots:
            return 0
        was_healthy = connection.requests_answered > 0 or time.monotonic() - started > _STABLE_SECONDS
        # A remote server may end a session at any time. Only a failure to open the next one says that it is down.
        self._record_disconnect(reason, "none" if self._server.url else "unknown", was_healthy=was_healthy)
        return None

    def _record_disconnect(self, reason: CodemodeError, fault: Fault, *, was_healthy: bool) -> None:
        """Set the status, and the earliest time of the next attempt. The pause doubles with each failure in a row."""
        if was_healthy:
            self._failures_in_a_row = 0
        else:
            self._failures_in_a_row = min(self._failures_in_a_row + 1, _MAX_COUNTED_FAILURES)
        self._next_attempt_at = time.monotonic()
        if self._failures_in_a_row > 1:
            self._next_attempt_at += min(0.125 * 2**self._failures_in_a_row, self._backoff.for_call)
        state: State = "needs login" if isinstance(reason, LoginRequired) else "failed"
        self._set_status(Status(state, str(reason), fault=fault))

    async def _try_routes(self, started: float) -> CodemodeError:
        """Serve the first route that connects, and return why it ended. If none connects, return why not."""
        if self._server.url and self._login is None:
            await asyncio.sleep(0)  # Let the other upstreams start their commands before the slow import.
            from mcp_codemode.upstreams.mcp.oauth import McpLogin

            self._login = McpLogin(self._key, self._server, self._config_path, self._login_storage)

        reasons: list[CodemodeError] = []
        for route in routes_to_try(self._server):
            connection = McpConnection(
                self.name, self._server, self._roots, self._login, self._elicitation, self._masker
            )
            timer = asyncio.get_running_loop().call_later(_SLOW_START_SECONDS, self._report_slow_start, connection)
            try:
                reason = await connection.serve(route, partial(self._on_listing, connection, started))
            finally:
                timer.cancel()
            if self._connection is connection or would_fail_on_any_route(reason):
                return reason
            reasons.append(reason)
        return reasons[0]

    def _report_slow_start(self, connection: McpConnection) -> None:
        if self.status.state == "connecting":
            self._set_status(Status("connecting", connection.explain("the server has not answered yet")))

    def _on_listing(self, connection: McpConnection, started: float, listing: Listing) -> None:
        """Take a listing from a connection. Its first listing makes the connection ready for calls."""
        has_changed = self.listing is None or not _is_same_listing(listing, self.listing)
        if has_changed:
            self.listing = listing
        if self._connection is not connection:
            self._connection = connection
            self._set_status(Status("ready", connect_seconds=time.monotonic() - started))
            connection.set_roots(self._roots)
            self._wake_waiters(None)
        elif has_changed:
            self._changed()

    def _set_status(self, status: Status) -> None:
        if status != self.status:
            self.status = status
            self._changed()

    def _wake_waiters(self, failure: CodemodeError | None) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(failure)
        self._waiters.clear()
        self._connection_wanted.clear()

    async def _wait_to_reconnect(self, retry_seconds: float | None) -> None:
        """Wait until a call needs a connection, the user logs in, or the time is up. Then wait out the back-off."""
        triggers: list[asyncio.Task[object]] = [asyncio.create_task(self._connection_wanted.wait())]
        if self._login and self.status.state == "needs login":
            triggers.append(asyncio.create_task(self._login.storage.wait_for_change()))
            retry_seconds = None
        try:
            await asyncio.wait(triggers, timeout=retry_seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for trigger in triggers:
                trigger.cancel()
        await asyncio.sleep(self._next_attempt_at - time.monotonic())

    # Sending

    async def _get_connection(self) -> McpConnection:
        """Return a connection that takes calls, waiting for a new one if need be. Raises `CallError`."""
        while True:
            connection = self._connection
            if connection is None or connection.channel.ended.done():
                await self._wait_for_new_connection()
            elif connection.pause is not None:
                await asyncio.wait([connection.pause])
            else:
                return connection

    async def _wait_for_new_connection(self) -> None:
        if self._is_stopped or self._server.problem:
            raise CallError(f"{self.name} is unavailable: {self._server.problem or 'the gateway has shut down'}")
        wait = self._next_attempt_at - time.monotonic()
        if wait > _MAX_WAIT_SECONDS:
            raise CallError(f"{self.name} keeps failing, and can be tried again in {wait:.0f} s: {self.status.cause}")

        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._connection_wanted.set()
        failure = await waiter
        if failure is None:
            return
        message = f"{self.name} is unavailable: {failure}"
        if isinstance(failure, AccountRequired):
            raise AccountRequired(message, status=failure.status)
        if isinstance(failure, CallError):  # Its status and headers may tell of a rate limit.
            raise CallError(message, status=failure.status, headers=failure.headers)
        raise CallError(message)

    async def _send_with_retries(
        self, send: Callable[[McpConnection], Awaitable[T]], call: UpstreamCall | None = None
    ) -> T:
        """Run `send`, and run it again on a new connection if the old one is lost and that is safe.

        A request that never arrived is always safe to send again. One that may have arrived is sent again once, and
        only if it is repeatable. A request without a `call` only reads, so it is repeatable.
        """
        may_have_arrived = False
        fruitless_connections = 0
        while True:
            try:
                connection = await self._get_connection()
                if call:
                    call.recheck_policy()
                    call.sent = True
                return await self._send_once(connection, send, call)
            except ConnectionLost as lost:
                if not connection.requests_answered:
                    fruitless_connections += 1
                is_repeatable = call is None or call.repeatable
                is_safe = not lost.delivered or (is_repeatable and not may_have_arrived)
                if not is_safe or fruitless_connections > _MAX_FRUITLESS_CONNECTIONS:
                    if call:
                        call.is_unanswered = True
                    outcome = "unknown" if may_have_arrived else lost.outcome
                    raise CallError(f"the connection to {self.name} was lost: {lost}", outcome) from None
                if lost.delivered:
                    may_have_arrived = True
                if call:
                    call.sent = may_have_arrived
            except CallError as error:
                if may_have_arrived:
                    error.outcome = "unknown"
                raise

    async def _send_once(
        self, connection: McpConnection, send: Callable[[McpConnection], Awaitable[T]], call: UpstreamCall | None
    ) -> T:
        if self._exits_after_one_call and not connection.was_used:
            connection.pause_calls(_EXIT_SECONDS)
        connection.was_used = True
        changes_before = connection.listings.changes_announced
        try:
            answer = await send(connection)
        except asyncio.CancelledError:
            connection.check_health_soon()  # The call may have been cancelled because the server hangs.
            raise
        except ConnectionLost:
            raise
        except CallError:
            self._count_answer(connection)
            raise
        self._count_answer(connection)
        if connection.listings.changes_announced != changes_before:
            await _wait_for_new_listing(connection, call)
        return answer

    def _count_answer(self, connection: McpConnection) -> None:
        connection.requests_answered += 1
        if self._exits_after_one_call and connection.requests_answered == 1:
            connection.pause_calls(_EXIT_SECONDS)

    async def _list_resources(self) -> Result:
        """Return the server's resources or, if it lists none, its URI templates."""
        entries = await self._list("resources/list", "resources")
        if not entries:
            entries = await self._list("resources/templates/list", "resourceTemplates")
        return Result(jsonio.dumps(entries))

    async def _list(self, method: str, key: str) -> list[Json]:
        return await self._send_with_retries(lambda connection: connection.listings.fetch_all(method, key))

    async def _read(self, method: str, params: Json) -> Json:
        response = await self._send_with_retries(
            lambda connection: request_to_completion(connection.session, method, params, UserChannel())
        )
        return response.parsed()


def _call_tool(call: UpstreamCall, connection: McpConnection) -> Awaitable[McpResponse]:
    # The call may come from a cached or an earlier listing, in which the tool was not marked as app-only yet.
    if is_app_only(connection.channel.tool_definitions.get(call.tool.name, {})):
        call.sent = False
        raise CallError(f"Not sent: the server now keeps {call.tool.name} for its app's own view. Use another tool.")
    params: Json = {"name": call.tool.name, "arguments": call.arguments}
    if requires_task(call.tool.definition):
        params["task"] = {}
    return request_to_completion(connection.session, "tools/call", _traced(params, call), call.user_channel)


def _traced(params: Json, call: UpstreamCall) -> Json:
    if not call.trace:
        return params
    return {**params, "_meta": call.trace}


async def _wait_for_new_listing(connection: McpConnection, call: UpstreamCall | None) -> None:
    """Wait for the listing that a call has changed, so that the script's next call can use the new tools."""
    seconds = _MAX_WAIT_SECONDS
    if call and call.deadline is not None:
        # If the deadline passed during this wait, a call that has succeeded would get an unknown outcome.
        seconds_left = call.deadline - asyncio.get_running_loop().time()
        seconds = max(0, min(seconds, seconds_left / 2))
    awaited: list[asyncio.Future[Any]] = [connection.listings.caught_up, connection.channel.ended]
    await asyncio.wait(awaited, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)


def _is_same_listing(first: Listing, second: Listing) -> bool:
    if first.instructions != second.instructions or first.prompts != second.prompts:
        return False
    return [tool.definition for tool in first.tools] == [tool.definition for tool in second.tools]
