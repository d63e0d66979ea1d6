"""The team's store in Redis. Each space is a hash, at the key `PREFIX:team:SPACE`."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

from mcp_codemode.store.redis_client import PREFIX, RedisClient
from mcp_codemode.store.redis_replicas import RedisReplicas

# The empty string stands for no value. Finding the new value counts as success, so that a retry is harmless.
_SWAP = """
local current = redis.call('HGET', KEYS[1], ARGV[1]) or ''
if current ~= ARGV[2] and current ~= ARGV[3] then return 0 end
if ARGV[3] == '' then redis.call('HDEL', KEYS[1], ARGV[1]) else redis.call('HSET', KEYS[1], ARGV[1], ARGV[3]) end
return 1
"""


class RedisTeamStore:
    """A `TeamStore` in Redis."""

    def __init__(self, url: str) -> None:
        self._redis = RedisClient(url)
        self._replicas = RedisReplicas(url)
        self._swap = self._redis.script(_SWAP)

    async def get(self, space: str, keys: Sequence[str]) -> list[bytes | None]:
        async with self._redis.use() as client:
            values: list[bytes | None] = await client.hmget(_key(space), keys)
        return values

    async def items(self, space: str) -> dict[str, bytes]:
        async with self._redis.use() as client:
            stored = await client.hgetall(_key(space))
        return {key.decode(errors="replace"): value for key, value in stored.items()}

    async def put(self, space: str, key: str, value: bytes | None) -> None:
        async with self._redis.use() as client:
            if value is None:
                await client.hdel(_key(space), key)
            else:
                await client.hset(_key(space), key, value)

    async def swap(self, space: str, key: str, expected: bytes | None, value: bytes | None) -> bool:
        async with self._redis.use():
            return bool(await self._swap([_key(space)], [key, expected or b"", value or b""]))

    async def clear(self, space: str) -> None:
        async with self._redis.use() as client:
            await client.delete(_key(space))

    def confirming(self) -> AbstractAsyncContextManager[None]:
        return self._replicas.confirming()

    async def close(self) -> None:
        await self._replicas.close()
        await self._redis.close()


def _key(space: str) -> str:
    return f"{PREFIX}:team:{space}"
