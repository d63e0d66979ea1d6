"""Runs the ledger's Lua scripts so that each knows which Redis process it is in, even if the user may not call INFO.

A *marker* is a script with random text. Redis keeps scripts neither through a restart nor on its replicas, so the
process is the same for as long as it knows the marker. A script cannot ask whether another is known. So the marker's
digest is written into the text of the ledger's scripts, and they are loaded only into a process that knows the marker.
Anywhere else they fail with NOSCRIPT before they change anything, and are loaded again under a new marker.
"""

import asyncio
import hashlib
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from redis.exceptions import NoScriptError

from mcp_codemode.common.errors import StoreError
from mcp_codemode.ledger.stores.redis_scripts import MARKER_KEY, REPLACE_MARKER, SCRIPTS
from mcp_codemode.store.redis_client import RedisClient, is_forbidden


class MarkedScripts:
    """The ledger's scripts, as loaded under the current marker. Methods may raise `StoreError`."""

    def __init__(self, redis: RedisClient) -> None:
        self._redis = redis
        self._replace_marker = redis.script(REPLACE_MARKER)
        self._digests: dict[str, str] = {}
        """Each script's digest in Redis, by its source."""
        self._loading = asyncio.Lock()

    async def run(self, source: str, *arguments: object) -> Any:
        """Run one of `SCRIPTS`, and return its reply."""
        return await self._send(source, lambda client, digest: client.evalsha(digest, 0, *map(_for_lua, arguments)))

    async def run_and_then(self, command: tuple[object, ...], source: str, *arguments: object) -> Any:
        """Run a script and then a command on one connection. Return both replies, or None for a forbidden command."""

        async def send_both(client: Any, digest: str) -> tuple[Any, Any]:
            batch = client.pipeline(transaction=False)
            batch.evalsha(digest, 0, *map(_for_lua, arguments))
            batch.execute_command(*command)
            script_reply, command_reply = await batch.execute(raise_on_error=False)
            if is_forbidden(command_reply):
                command_reply = None
            for reply in (script_reply, command_reply):
                if isinstance(reply, Exception):
                    raise reply
            return script_reply, command_reply

        return await self._send(source, send_both)

    async def _send(self, source: str, send: Callable[[Any, str], Awaitable[Any]]) -> Any:
        digests = self._digests
        if digests:
            async with self._redis.use() as client:
                try:
                    return await send(client, digests[source])
                except NoScriptError:
                    pass
        async with self._loading, self._redis.use() as client:
            if self._digests is digests:  # Otherwise another task has loaded them meanwhile.
                async with client.client() as connection:
                    self._digests = await self._load(connection)
        async with self._redis.use() as client:
            return await send(client, self._digests[source])

    async def _load(self, connection: Any) -> dict[str, str]:
        """This takes a single connection, because the pool's may lead to different servers just after a failover."""
        marker = await self._known_marker(connection)
        texts = [f"local marker = '{marker.decode()}'{source}" for source in SCRIPTS]
        digests = [hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest() for text in texts]
        if not all(await connection.script_exists(*digests)):
            for text in texts:
                await connection.script_load(text)
            if not await _is_known(connection, marker):
                await self._known_marker(connection)  # A new marker disables the scripts that were just loaded.
                raise StoreError("Redis has just restarted or failed over")
        return dict(zip(SCRIPTS, digests, strict=True))

    async def _known_marker(self, connection: Any) -> bytes:
        """Return the marker that is in force, after replacing it if this process does not know it."""
        marker: bytes = await connection.get(MARKER_KEY) or b""
        if await _is_known(connection, marker):
            return marker
        # This write changes nothing. On a former primary it makes the connection move to the new one.
        await connection.set(MARKER_KEY, b"", nx=True)
        marker = await connection.get(MARKER_KEY) or b""
        if await _is_known(connection, marker):
            return marker
        new_marker = await connection.script_load(f"return '{secrets.token_hex(16)}'")
        return bytes(await self._replace_marker(args=[marker, new_marker], client=connection))


async def _is_known(connection: Any, marker: bytes) -> bool:
    [exists] = await connection.script_exists(marker)
    return bool(exists)


def _for_lua(value: object) -> object:
    """Encode None and booleans as the scripts expect them."""
    if value is None or value is False:
        return ""
    if value is True:
        return "1"
    return value
