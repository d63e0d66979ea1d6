"""A store that replicas share, so that any of them can recall or resume any run."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import redis.asyncio as redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import TimeoutError as RedisTimeoutError

from mcp_codemode.config.models import Records
from mcp_codemode.errors import ConfigError, StoreError
from mcp_codemode.store.base import Pruning
from mcp_codemode.store.records import VERSION, Head, decode_head, encode

PREFIX = f"mcp-codemode:{VERSION}"
TIMEOUT_SECONDS = 2
REST_SECONDS = 5
"""After a timeout, runs go unrecorded for this long, so that a hung server does not slow every call."""
MAX_CONNECTIONS = 32

_STARTED = f"{PREFIX}:started"
_SIZES = f"{PREFIX}:sizes"


class RedisStore:
    def __init__(self, url: str, records: Records) -> None:
        try:
            pool = redis.BlockingConnectionPool.from_url(
                url,
                max_connections=MAX_CONNECTIONS,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                # Once more after a restart. Every write here can be repeated.
                retry=Retry(NoBackoff(), 1, (RedisConnectionError,)),
            )
        except ValueError:
            raise ConfigError("codemode.store is not a Redis URL. Write it as redis://HOST:6379/0.") from None
        self._client = redis.Redis.from_pool(pool)
        self._seconds = records.days * 86400
        self._pruning = Pruning(records.max_mb * 1e6)
        self._resting_until = 0.0

    async def append(self, head: Head, chunk: bytes, *, head_changed: bool) -> None:
        expires = int((head.started + self._seconds) * 1000)
        async with self._use() as client, client.pipeline() as batch:
            batch.rpush(_key("chunks", head.id), chunk).hincrby(_SIZES, head.id, len(chunk) + 100)
            batch.pexpireat(_key("chunks", head.id), expires)
            if head_changed:
                unreported = _key("unreported", f"{head.digest} {head.caller}")
                batch.set(_key("head", head.id), encode(head), pxat=expires).zadd(_STARTED, {head.id: head.started})
                if head.unreported:
                    batch.sadd(unreported, head.id).pexpireat(unreported, expires)
                else:
                    batch.srem(unreported, head.id)
            await batch.execute()
            if self._pruning.is_due(head, chunk):
                await self._prune(client, keep=head.id)

    async def read(self, run_id: str) -> tuple[Head, list[bytes]] | None:
        async with self._use() as client, client.pipeline() as batch:
            head, chunks = await batch.get(_key("head", run_id)).lrange(_key("chunks", run_id), 0, -1).execute()
        return (decode_head(head), chunks) if head else None

    async def heads(self, limit: int) -> list[Head]:
        async with self._use() as client:
            return await _heads(client, await client.zrevrange(_STARTED, 0, limit - 1))

    async def unreported(self, caller: str, digest: str) -> list[Head]:
        async with self._use() as client:
            return await _heads(client, await client.smembers(_key("unreported", f"{digest} {caller}")))

    async def notes(self, space: str) -> dict[str, bytes]:
        async with self._use() as client:
            return {key.decode(): value for key, value in (await client.hgetall(_key("notes", space))).items()}

    async def set_note(self, space: str, key: str, value: bytes | None) -> None:
        async with self._use() as client:
            await (client.hset(_key("notes", space), key, value) if value else client.hdel(_key("notes", space), key))

    async def clear(self) -> int:
        async with self._use() as client:
            return await _delete(client, await client.zrange(_STARTED, 0, -1))

    async def close(self) -> None:
        await self._client.aclose()

    async def _prune(self, client: Any, keep: str) -> None:
        await _delete(client, await client.zrangebyscore(_STARTED, 0, time.time() - self._seconds))
        sizes = {run_id: int(size) for run_id, size in (await client.hgetall(_SIZES)).items()}
        excess = sum(sizes.values()) - self._pruning.target_bytes
        doomed = []
        for head in await _heads(client, await client.zrange(_STARTED, 0, -1)) if excess > 0 else ():
            if excess > 0 and head.id != keep and not head.in_progress:
                doomed.append(head.id.encode())
                excess -= sizes.get(head.id.encode(), 0)
        await _delete(client, doomed)

    @asynccontextmanager
    async def _use(self) -> AsyncIterator[Any]:
        if time.monotonic() < self._resting_until:
            raise StoreError("Redis is not answering")
        try:
            yield self._client
        except (redis.RedisError, OSError) as error:
            if isinstance(error, RedisTimeoutError):
                self._resting_until = time.monotonic() + REST_SECONDS
            raise StoreError(f"Redis: {error}") from None


def _key(kind: str, name: str) -> str:
    return f"{PREFIX}:{kind}:{name}"


async def _heads(client: Any, run_ids: list[bytes]) -> list[Head]:
    found = await client.mget([_key("head", run_id.decode()) for run_id in run_ids]) if run_ids else []
    return [decode_head(head) for head in found if head]


async def _delete(client: Any, run_ids: list[bytes]) -> int:
    if not run_ids:
        return 0
    async with client.pipeline() as batch:
        for kind in ("head", "chunks"):
            batch.unlink(*(_key(kind, run_id.decode()) for run_id in run_ids))
        deleted: int = (await batch.zrem(_STARTED, *run_ids).hdel(_SIZES, *run_ids).execute())[0]
    return deleted
