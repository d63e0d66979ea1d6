"""Finds out how a Redis is set up: whether the gateway can use it at all, and what `doctor` should say of it."""

from typing import Any

from redis.exceptions import AuthenticationError, ResponseError

from mcp_codemode.common.errors import ConfigError
from mcp_codemode.store.base import StoreHealth
from mcp_codemode.store.redis_client import PREFIX, RedisClient, is_forbidden

MIN_VERSION = (6, 2)
MIN_VERSION_WITHOUT_INFO = (7, 2)
"""Without INFO, the ledger counts the replicas with WAIT, which misses some in an earlier Redis."""

_KEY = f"{PREFIX}:rights"
# Each command that the stores need, in a harmless form. Most fail on the key's type, but only after the ACL check.
_NEEDED_COMMANDS = [
    f"SET {_KEY} 1 PX 1000",
    *(f"{name} {_KEY}" for name in ("GET", "MGET", "PTTL", "HGETALL", "SMEMBERS")),
    *(f"{name} {_KEY} 1" for name in ("HGET", "HMGET", "HEXISTS", "HDEL", "RPUSH", "SADD", "SREM", "ZREM")),
    *(f"{name} {_KEY} 1 1" for name in ("HSET", "HINCRBY", "LRANGE", "ZADD", "ZRANGE", "ZREVRANGE", "ZRANGEBYSCORE")),
    *(f"{name} {_KEY} 1" for name in ("PEXPIRE", "PEXPIREAT")),
    *(f"{name} {_KEY}" for name in ("UNLINK", "DEL")),
    "TIME",
    "EVALSHA 0 0",
    "SCRIPT EXISTS 0",
    "SCRIPT LOAD return",
    "MULTI",
    "EXEC",
]
_CLEARING_COMMANDS = ["SCAN 0 COUNT 1"]
"""Only `runs --clear` needs these, so a gateway starts without them."""


async def require_supported(redis: RedisClient) -> None:
    """Raise `ConfigError` if this Redis cannot work until someone acts, or `StoreError` if it is down."""
    await _supported_version(redis)
    async with redis.use() as client:
        forbidden = await _forbidden(client, _NEEDED_COMMANDS)
    if forbidden:
        raise ConfigError(f"codemode.store: {_lacking(forbidden)}. Grant it `~mcp-codemode:* +@all -@dangerous +info`.")


async def _supported_version(redis: RedisClient) -> str:
    """Return Redis's version, or "" if it does not tell. Raises `ConfigError`, or `StoreError` if Redis is down."""
    async with redis.use() as client:
        try:
            hello = await _hello(client)
            info = await _info(client, "server")
        except AuthenticationError as error:
            raise ConfigError(
                f"codemode.store: Redis refuses the login ({str(error).rstrip('.')}). Check the user and password."
            ) from None
        except ResponseError as error:
            if "select" in str(error).lower() or "DB index" in str(error):
                raise _no_database(error) from None
            raise

    mode = hello.get("mode") or info.get("redis_mode")
    if mode == "cluster":
        raise ConfigError(
            "codemode.store: this Redis is in cluster mode, which is not supported, because one transaction changes "
            "keys in several slots. Use a Redis with cluster mode off."
        )
    if mode == "sentinel":
        raise ConfigError(
            "codemode.store: this is a Redis Sentinel, which is not supported. Give an address that always leads to "
            "the primary, such as a proxy's."
        )

    version = str(hello.get("version") or info.get("redis_version", ""))
    numbers = tuple(int(part) for part in version.split(".")[:2] if part.isdecimal())
    if numbers and numbers < MIN_VERSION:
        raise ConfigError(f"codemode.store: Redis {version} is too old. Upgrade it to 6.2 or later.")
    if numbers and numbers < MIN_VERSION_WITHOUT_INFO and not info:
        raise ConfigError(
            f"codemode.store: Redis {version} is too old for a user who may not call INFO, because a failover could "
            "then repeat a write. Grant the user +info, or upgrade Redis to 7.2 or later."
        )
    return version


async def examine(redis: RedisClient) -> StoreHealth:
    """Report on Redis's version, persistence and eviction, and the user's rights. Raises as `_supported_version`."""
    version = await _supported_version(redis)
    async with redis.use() as client:
        info = await _info(client, "default")
        forbidden = await _forbidden(client, _NEEDED_COMMANDS + _CLEARING_COMMANDS)
        may_wait = not await _forbidden(client, ["WAIT 0 1"])

    facts = [f"Redis {version or 'of an unknown version'}"]
    warnings = []
    if info:
        facts.append("append-only file " + ("on" if info.get("aof_enabled") else "off"))
        facts.append(f"eviction policy {info.get('maxmemory_policy', 'unknown')}")
        warnings += _durability_warnings(info)
    else:
        facts.append("persistence and eviction not checked")
        warnings.append(
            "this Redis user may not call INFO, so the gateway cannot see Redis's persistence or eviction policy, and "
            "no run from before a restart of Redis can be resumed. Grant it +info, or check that `maxmemory-policy` "
            "is noeviction."
        )
    if not may_wait:
        warnings.append(
            "this Redis user may not call WAIT, so a failover may lose a whole run, and another gateway would not "
            "recognise a retry of its code. Grant it +wait."
        )
    if forbidden:
        facts.append(_lacking(forbidden))
    else:
        facts.append("the user has the rights that the gateway needs")
    return StoreHealth(not forbidden, "; ".join(facts), [f"codemode.store: {warning}" for warning in warnings])


def _lacking(forbidden: list[str]) -> str:
    return f"the user may not call {', '.join(forbidden)}, which the gateway needs, on the keys {PREFIX}:*"


def _durability_warnings(info: dict[str, Any]) -> list[str]:
    warnings = []
    if not info.get("aof_enabled"):
        warnings.append(
            "Redis has no append-only file, so a restart may lose its latest writes, and no run from before one can "
            "be resumed. Set `appendonly yes`."
        )
    policy = info.get("maxmemory_policy", "noeviction")
    if policy != "noeviction" and info.get("maxmemory") != 0:
        warnings.append(
            f"a full Redis evicts keys ({policy}), and the gateway would then not recognise a retry of a run that was "
            "cut off. Set `maxmemory-policy noeviction`."
        )
    return warnings


def _no_database(error: ResponseError) -> ConfigError:
    return ConfigError(
        f"codemode.store: Redis refuses the URL's database number ({error}). Check the number, and that this is "
        "neither a cluster nor a Sentinel, which are not supported."
    )


async def _hello(client: Any) -> dict[str, str]:
    """Return the text fields of HELLO, which any user may call. A Redis before 6.0 has none, nor have some proxies."""
    try:
        reply = await client.execute_command("HELLO", 2)
    except ResponseError as error:
        if is_forbidden(error) and "select" not in str(error).lower():
            return {}
        raise
    pairs = zip(reply[::2], reply[1::2], strict=True)
    return {name.decode(): value.decode() for name, value in pairs if isinstance(value, bytes)}


async def _info(client: Any, section: str) -> dict[str, Any]:
    """Return a section of INFO, or nothing if the user may not call it."""
    try:
        return dict(await client.info(section))
    except ResponseError as error:
        if is_forbidden(error):
            return {}
        raise


async def _forbidden(client: Any, commands: list[str]) -> list[str]:
    """Return the names of those commands that the user may not call."""
    batch = client.pipeline(transaction=False)
    for command in commands:
        batch.execute_command(*command.split())
    replies = await batch.execute(raise_on_error=False)
    names = [command.split()[0] for command, reply in zip(commands, replies, strict=True) if is_forbidden(reply)]
    return list(dict.fromkeys(names))
