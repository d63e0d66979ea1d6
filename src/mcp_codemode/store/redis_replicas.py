"""Waits until Redis's connected replicas have a write, so that a failover cannot undo it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from redis.exceptions import ResponseError

from mcp_codemode.common.errors import StoreError, UnconfirmedChange
from mcp_codemode.store.redis_client import PREFIX, RedisClient, is_forbidden

_WAIT_MILLISECONDS = 1000
"""How long to wait for the replicas. It must be shorter than the connection's timeout."""
_KEY = f"{PREFIX}:confirm"

WriteAndThen = Callable[[tuple[object, ...]], Awaitable[tuple[Any, Any]]]
"""Sends a write and then the given command on one connection. It returns both replies, or None for a forbidden one."""


class RedisReplicas:
    """The replicas of one Redis. Any method may raise `StoreError`."""

    def __init__(self, url: str) -> None:
        self._read_only_redis = RedisClient(url)
        self._held_redis = RedisClient(url)
        """The connections that `confirming` holds. Its block could wait for ever if they came from the same pool."""

    async def confirm(self, connected: int, write_and_then: WriteAndThen) -> Any:
        """Send a write, and return its reply once every replica has it. With none, send nothing, and return None.

        `connected` is the number of replicas by INFO, or -1 if the user may not call that.
        """
        if connected < 0:
            connected = await self._count_without_info()
        if not connected:
            return None
        # WAIT waits only for the last write of its own connection.
        reply, confirmed = await write_and_then(("WAIT", connected, _WAIT_MILLISECONDS))
        if confirmed is not None and confirmed < connected:
            raise StoreError(f"Redis: only {confirmed} of {connected} replicas confirmed the write in time")
        return reply

    @asynccontextmanager
    async def confirming(self) -> AsyncIterator[None]:
        """Raise `UnconfirmedChange` after the block, unless every replica has all that was written before its end.

        One connection is held throughout, and is never reopened. So a new primary cannot confirm what it never got.
        """
        async with self._held_redis.use() as client:
            pool = client.connection_pool
            connection = await pool.get_connection()
        try:
            yield
            await self._confirm_earlier_writes(connection)
        finally:
            await pool.release(connection)

    async def close(self) -> None:
        await self._read_only_redis.close()
        await self._held_redis.close()

    async def _confirm_earlier_writes(self, connection: Any) -> None:
        """Replicas apply writes in order, so one more write stands for all those before it."""

        async def write_and_then(command: tuple[object, ...]) -> tuple[Any, Any]:
            reply = await _send(connection, "SET", _KEY, 1, "PX", 1000)
            return reply, await _send(connection, *command)

        try:
            async with self._held_redis.use():
                info = await _send(connection, "INFO", "replication")
                connected = -1 if info is None else info.count(b"state=online")
                await self.confirm(connected, write_and_then)
                await _send(connection, "UNLINK", _KEY)  # This fails if the server is no longer the primary.
        except StoreError as error:
            await connection.disconnect(nowait=True)
            raise UnconfirmedChange(str(error)) from None

    async def _count_without_info(self) -> int:
        """On a connection that has written nothing, WAIT finds every replica up to date."""
        async with self._read_only_redis.use() as client:
            try:
                return int(await client.wait(0, 1))
            except ResponseError as error:
                if is_forbidden(error):
                    return 0
                raise


async def _send(connection: Any, *command: object) -> Any:
    """Send a command with no retry. Return its reply, or None if the user may not call it."""
    await connection.send_command(*command, check_health=False)
    try:
        return await connection.read_response()
    except ResponseError as error:
        if is_forbidden(error):
            return None
        raise
