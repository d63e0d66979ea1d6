"""Connections to the Redis that replicas share. Every failure is raised as a `StoreError`.

After a failover, the same address leads to another server. The old one may be dead, silent, or up as a replica, and in
each case its connections are replaced.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import redis.asyncio as redis
from anyio.lowlevel import checkpoint
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import MasterDownError, NoPermissionError, ReadOnlyError, ResponseError
from redis.exceptions import TimeoutError as RedisTimeoutError

from mcp_codemode.common.errors import ConfigError, StoreError
from mcp_codemode.store.redis_url import pool_options

PREFIX = "mcp-codemode:1"
"""The start of every key. Its number is the version of the keys' layout; their values have versions of their own."""
TIMEOUT_SECONDS = 2
REST_SECONDS = 5
"""After a timeout, every use fails at once for this long or until Redis answers, so that no call has to wait."""
MAX_CONNECTIONS = 32

# Redis 6.2 wraps a script's READONLY in a plain error, and WAIT has an error of its own.
_REPLICA_ERRORS = ("READONLY", "read only replica", "with replica instances")


class RedisClient:
    """A pool of connections to one Redis. It connects on first use."""

    def __init__(self, url: str) -> None:
        """Raises `ConfigError`."""
        defaults = {
            "max_connections": MAX_CONNECTIONS,
            "socket_timeout": TIMEOUT_SECONDS,
            "socket_connect_timeout": TIMEOUT_SECONDS,
            # One retry reconnects after a restart or a failover. Every write that we send is safe to repeat.
            "retry": Retry(NoBackoff(), 1, (RedisConnectionError, ReadOnlyError, MasterDownError)),
        }
        # The shape of some replies depends on the protocol, so the URL does not choose it.
        options: dict[str, Any] = defaults | pool_options(url) | {"protocol": 2}
        try:
            self._pool = redis.BlockingConnectionPool(**options)
            # Making a connection checks the options, and does not connect.
            self._pool.connection_class(**self._pool.connection_kwargs)
        except (TypeError, ValueError, redis.RedisError) as error:
            raise ConfigError(f"codemode.store: the URL has an option that cannot be used ({error}).") from None
        self._client = redis.Redis.from_pool(self._pool)
        self._resting_until = 0.0
        self._reconnecting: asyncio.Task[None] | None = None

    def script(self, source: str) -> Any:
        """Register a Lua script. Call the returned object only inside `use`."""
        return self._client.register_script(source)

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Any]:
        """Yield the redis-py client, and turn its errors into `StoreError`."""
        if time.monotonic() < self._resting_until:
            self._reconnect_in_background()
            raise StoreError("Redis is not answering")
        try:
            async with _reraising_lost_cancel():
                yield self._client
        except (redis.RedisError, OSError) as error:
            if isinstance(error, RedisTimeoutError):
                self._resting_until = time.monotonic() + REST_SECONDS
                self._reconnect_in_background()
            elif any(text in str(error) for text in _REPLICA_ERRORS):
                self._reconnect_in_background()
            # A pipeline's error first quotes the command, which holds the bytes of a record. Leave that part out.
            cause = str(error).rpartition("of pipeline caused error: ")[2]
            raise StoreError(f"Redis: {cause}") from None

    async def close(self) -> None:
        if self._reconnecting:
            self._reconnecting.cancel()
            await asyncio.wait([self._reconnecting])
        await self._client.aclose()

    def _reconnect_in_background(self) -> None:
        if self._reconnecting is None or self._reconnecting.done():
            self._reconnecting = asyncio.create_task(self._reconnect())

    async def _reconnect(self) -> None:
        """Close the idle connections, which would each fail in their turn, and end the rest if Redis answers."""
        with suppress(redis.RedisError, OSError):
            await self._pool.disconnect(inuse_connections=False)
            await self._client.time()
            self._resting_until = 0.0


def is_forbidden(reply: object) -> bool:
    """Return whether a reply is the error for a command that the user may not call, or that the host has removed."""
    if isinstance(reply, NoPermissionError):
        return True
    return isinstance(reply, ResponseError) and "unknown command" in str(reply)


@asynccontextmanager
async def _reraising_lost_cancel() -> AsyncIterator[None]:
    """Raise a cancellation that the block swallowed.

    redis-py writes under `asyncio.wait_for`, which on Python 3.11 drops a cancel that arrives just as the write ends.
    """
    task = asyncio.current_task()
    assert task
    cancels_before = task.cancelling()
    yield
    if task.cancelling() > cancels_before:
        # An anyio cancel scope catches only its own error, so let it raise that here.
        await checkpoint()
        raise asyncio.CancelledError
