"""Serves an ASGI app, for the gateway and the console, so that nobody can hold the connections that others need.

A connection is unauthenticated until the app assigns it an owner. Unauthenticated connections are limited in number and
in age, and the oldest is dropped to make room for a new one. An assigned connection counts only against its owner's
limit, whether it is busy or idle.
"""

import asyncio
import logging
import math
import socket
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, cast

import anyio
import h11
import uvicorn
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from mcp_codemode.common import files

logger = logging.getLogger(__name__)

MAX_UNAUTHENTICATED = 1024
UNAUTHENTICATED_SECONDS = 10.0
MAX_CONNECTIONS = 512
"""For each owner."""
KEEP_ALIVE_SECONDS = 75
"""Longer than clients and proxies keep an idle connection, so that none sends a run into one that is closing."""
UNREAD_SECONDS = 60.0
"""A connection is dropped if its client reads nothing of a waiting reply for this long."""
MAX_UNREAD_BYTES = 64 << 20
"""A connection that cannot write is dropped if this much is already waiting on its owner's other connections."""
FLUSH_SECONDS = 2
"""How long the last replies get to leave, at shutdown."""

_BACKLOG = 2048
_GRACE_SECONDS = 0.25
"""A new connection is not dropped for another within this time, which is enough for a client to send its token."""
_SWEEP_SECONDS = 1.0
_DRAIN_BYTES = 4 << 20
_FREE_CHUNKS = 256
_BYTES_PER_CHUNK = 256

# uvicorn warns of each malformed request, which would let anyone flood the log.
_request_logger = logger.getChild("requests")
_request_logger.setLevel(logging.ERROR)

ConnectionGroup = dict["ClientConnection", None]
"""An ordered set of connections. The one that was opened or used last is at the end."""


class _ChunkLimitingParser(h11.Connection):
    """Refuses a body that is cut into tiny chunks. One read of those would take half a second to parse.

    Each chunk costs one from an allowance, and each `_BYTES_PER_CHUNK` of data earns one back.
    """

    _chunk_allowance = float(_FREE_CHUNKS)

    def next_event(self) -> Any:
        event = super().next_event()
        if isinstance(event, h11.Request):
            self._chunk_allowance = _FREE_CHUNKS
        elif isinstance(event, h11.Data) and event.chunk_end:
            earned = len(event.data) / _BYTES_PER_CHUNK
            self._chunk_allowance = min(self._chunk_allowance + earned - 1, _FREE_CHUNKS)
            if self._chunk_allowance < 0:
                raise h11.RemoteProtocolError("the body's chunks are too small")
        return event


class ClientConnection(H11Protocol):
    """One TCP connection: uvicorn's protocol, with an owner and deadlines."""

    def __init__(self, listener: "HttpListener") -> None:
        super().__init__(listener.config, listener.server_state, {"connection": self})
        self.conn = _ChunkLimitingParser(h11.SERVER)
        self.logger = _request_logger
        self.opened_at = time.monotonic()
        self._expires_at = self.opened_at + UNAUTHENTICATED_SECONDS
        self._listener = listener
        self._group = listener.unauthenticated
        self._requests_in_progress = 0
        """There can be two, because a reply can end, and the next request begin, before the app has returned."""
        self._unsent_bytes = 0
        self._client_read_at = self.opened_at

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._group[self] = None

    def connection_lost(self, exc: Exception | None) -> None:
        self._group.pop(self, None)
        super().connection_lost(exc)
        # Both refer back to this connection, which would otherwise stay until a full garbage collection.
        self.app_state = {}
        self.cycle = None  # type: ignore[assignment]

    def send_400_response(self, msg: str) -> None:
        with suppress(h11.LocalProtocolError):  # The app has answered already.
            super().send_400_response(msg)
        self.transport.close()

    def pause_writing(self) -> None:
        super().pause_writing()
        unread = sum(other.transport.get_write_buffer_size() for other in self._group if other is not self)
        if unread > MAX_UNREAD_BYTES:
            self.drop()

    def drop(self) -> None:
        self._group.pop(self, None)
        self.transport.abort()

    def drop_if_overdue(self, now: float) -> None:
        unsent_bytes = self.transport.get_write_buffer_size()
        if unsent_bytes == 0 or unsent_bytes < self._unsent_bytes:
            self._client_read_at = now
        self._unsent_bytes = unsent_bytes
        has_stopped_reading = now - self._client_read_at > UNREAD_SECONDS
        has_expired = now > self._expires_at and not unsent_bytes
        if has_stopped_reading or has_expired:
            self.drop()

    def drop_soon(self) -> None:
        """Drop the connection once a last reply has had time to leave, unless another owner has it by then."""
        group = self._group

        def drop_if_still_there() -> None:
            if self in group:
                self.drop()

        asyncio.get_running_loop().call_later(FLUSH_SECONDS, drop_if_still_there)

    def assign(self, owner: str) -> bool:
        """Count this connection as the owner's. Return False if the owner is at its limit, with no idle one to drop."""
        group = self._listener.owners[owner]
        if group is not self._group and len(group) >= self._listener.max_connections:
            idle = next((other for other in group if other.is_idle), None)
            if idle is None:
                return False
            idle.drop()
        if self in self._group:  # A connection that has closed is in no group.
            del self._group[self]
            self._group = group
            group[self] = None
        return True

    @property
    def is_idle(self) -> bool:
        return not self._requests_in_progress and not self.transport.get_write_buffer_size()

    @contextmanager
    def busy(self) -> Iterator[None]:
        """Keep the connection from expiring, or being dropped as idle, while a request is served."""
        self._requests_in_progress += 1
        self._expires_at = math.inf
        try:
            yield
        finally:
            self._requests_in_progress -= 1
            if not self._requests_in_progress:
                # uvicorn's own timer stops at the first byte of a request that may never end.
                self._expires_at = time.monotonic() + KEEP_ALIVE_SECONDS + UNAUTHENTICATED_SECONDS


def connection_of(scope: Scope) -> ClientConnection:
    return cast(ClientConnection, scope["state"]["connection"])


async def answer_and_close(response: Response, scope: Scope, receive: Receive, send: Send) -> None:
    """Answer a request whose connection is not to be kept, such as a refused one."""
    if "expect" not in Request(scope).headers:  # With that header, the client sends no body until it is asked to.
        await _discard_body(receive)
    response.headers["connection"] = "close"
    await response(scope, receive, send)


async def _discard_body(receive: Receive) -> None:
    """Closing with the body unread would reset the connection, and the client would lose the response."""
    size = 0
    has_more = True
    with anyio.move_on_after(_GRACE_SECONDS):
        while has_more and size <= _DRAIN_BYTES:
            message = await receive()
            size += len(message.get("body", b""))
            has_more = message.get("more_body", False)


class HttpListener(uvicorn.Server):
    """A uvicorn server that accepts connections itself, one at a time.

    asyncio would accept all that are waiting, and then pause for a second once it is out of file descriptors.
    """

    def __init__(self, app: ASGIApp, server_socket: socket.socket, max_connections: int = MAX_CONNECTIONS) -> None:
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=FLUSH_SECONDS,
        )
        super().__init__(config)
        self.unauthenticated: ConnectionGroup = {}
        self.owners: defaultdict[str, ConnectionGroup] = defaultdict(dict)
        files.raise_open_limit()
        max_descriptors_per_group = files.open_limit() // 4
        self.max_connections = min(max_connections, max_descriptors_per_group)
        self._max_unauthenticated = min(MAX_UNAUTHENTICATED, max_descriptors_per_group)
        self._socket = server_socket
        self._tasks: list[asyncio.Task[None]] = []
        server_socket.setblocking(False)
        server_socket.listen(_BACKLOG)
        # Connections inherit this. Without it, a reply's second packet waits 40 ms for the first to be acknowledged.
        server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def dismiss(self, owner: str) -> None:
        """End the requests that an owner has in progress, such as event streams. Idle connections stay."""
        for connection in self.owners.get(owner, ()):
            if not connection.is_idle:
                connection.drop_soon()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The commands have their own handlers. uvicorn's would cut off the streams that replies still need.

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._tasks = [asyncio.create_task(self._accept()), asyncio.create_task(self._drop_overdue())]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await super().shutdown([self._socket])

    async def _accept(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await self._drop_excess_unauthenticated()
            try:
                accepted, _ = await loop.sock_accept(self._socket)
                await loop.connect_accepted_socket(lambda: ClientConnection(self), accepted)
            except ConnectionError:
                pass  # The client has gone already.
            except OSError as error:
                logger.debug("a connection could not be accepted: %s", error)
                await asyncio.sleep(_GRACE_SECONDS)

    async def _drop_excess_unauthenticated(self) -> None:
        while len(self.unauthenticated) > self._max_unauthenticated:
            oldest = next(iter(self.unauthenticated))
            if time.monotonic() - oldest.opened_at >= _GRACE_SECONDS:
                oldest.drop()
            else:
                await asyncio.sleep(0.01)

    async def _drop_overdue(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            for group in [self.unauthenticated, *self.owners.values()]:
                for connection in list(group):
                    connection.drop_if_overdue(now)
            for owner in [owner for owner, group in self.owners.items() if not group]:
                del self.owners[owner]
