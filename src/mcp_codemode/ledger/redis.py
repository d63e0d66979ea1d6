"""Lineages in Redis, so that any replica can resume any run.

A lineage and its entries are one hash, so Redis expires or evicts them together. A restart or a failover may lose the
last claims, so a lineage whose lease was last renewed on another server process is not `whole`.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from mcp_codemode.config.models import Records
from mcp_codemode.ledger.base import HELD_SECONDS, Holder, Lineage, Standing, Update
from mcp_codemode.ledger.claims import StoredEntry
from mcp_codemode.store.records import decode, encode
from mcp_codemode.store.redis_client import PREFIX, RedisClient

_KEYS = f"{PREFIX}:ledger:"

# Each script may arrive twice, after a connection broke.
_SHARED = f"""
local keys = '{_KEYS}'
local function now()
    local time = redis.call('TIME')
    return time[1] * 1000 + math.floor(time[2] / 1000)
end
local function process()
    local info = redis.pcall('INFO', 'server')
    return type(info) == 'string' and string.match(info, 'run_id:(%x+)') or ''
end
local function watch(id, request, lifetime)
    local key = keys .. 'lineage:' .. id
    local before = redis.call('HGET', key, 'request')
    if before and before ~= request then redis.call('SREM', keys .. 'watched:' .. before, id) end
    redis.call('HSET', key, 'request', request)
    if request ~= '' then
        local set = keys .. 'watched:' .. request
        redis.call('SADD', set, id)
        if redis.call('PTTL', set) < tonumber(lifetime) then redis.call('PEXPIRE', set, lifetime) end
    end
end
local function lease(id, run, holder, request, held, lifetime)
    local key = keys .. 'lineage:' .. id
    redis.call('HSET', key, 'run', run, 'holder', holder, 'held', held, 'renewed', now(), 'process', process())
    redis.call('PEXPIRE', key, lifetime)
    redis.call('SET', keys .. 'run:' .. run, id, 'PX', lifetime)
    watch(id, request, lifetime)
end
"""
_ACQUIRE = """
local id, renewals, run, holder, request, lifetime = unpack(ARGV, 1, 6)
local key = keys .. 'lineage:' .. id
local state = redis.call('HMGET', key, 'run', 'renewals')
if state[1] == run then return 1 end
if (state[2] or '') ~= renewals then return 0 end
redis.call('HSET', key, 'stop', '', 'renewals', renewals == '' and 0 or renewals + 1)
for i = 7, #ARGV, 2 do
    redis.call('HSET', key, ARGV[i] .. ' 0', ARGV[i + 1])
    redis.call('SET', keys .. 'run:' .. ARGV[i], id, 'PX', lifetime)
end
lease(id, run, holder, request, '1', lifetime)
return 1
"""
_COMMIT = """
local id, run, after, number, data, spare, holder, request, held, drop_spares, lifetime = unpack(ARGV)
local key, spares = keys .. 'lineage:' .. id, keys .. 'spares:' .. run
local state = redis.call('HMGET', key, 'run', 'held', 'stop')
if redis.call('HEXISTS', key, run .. ' ' .. after) == 0 then
    if state[1] then redis.call('HSET', key, 'broken', '1') end
    return 'lost'
end
if state[1] ~= run or state[2] == '' then return 'taken' end
if data ~= '' then redis.call('HSET', key, run .. ' ' .. number, data) end
if spare ~= '' then redis.call('HSET', spares, number, spare) end
if drop_spares ~= '' then redis.call('UNLINK', spares) else redis.call('PEXPIRE', spares, lifetime) end
if holder ~= '' then
    redis.call('HINCRBY', key, 'renewals', 1)
    lease(id, run, holder, request, held, lifetime)
end
return state[3] == '' and 'held' or 'stop'
"""
_READ = """
local kind, name = unpack(ARGV)
local ids = kind == 'run' and {redis.call('GET', keys .. 'run:' .. name) or nil}
    or redis.call('SMEMBERS', keys .. 'watched:' .. name)
local found = {}
for _, id in ipairs(ids) do
    local holder, held, renewals, renewed, request, broken, renewed_on = unpack(redis.call(
        'HMGET', keys .. 'lineage:' .. id, 'holder', 'held', 'renewals', 'renewed', 'request', 'broken', 'process'))
    if holder then
        local whole = not broken and (held == '' or renewed_on == process())
        table.insert(found, {id, holder, held, renewals, now() - renewed, request, whole and '1' or ''})
    end
end
return found
"""
_ADDRESS = """
local id, run, action = unpack(ARGV)
local key = keys .. 'lineage:' .. id
if redis.call('HGET', key, 'run') ~= run then return end
if action == 'stop' then redis.call('HSET', key, 'stop', '1') else watch(id, '') end
"""


class RedisLedger:
    def __init__(self, url: str, records: Records) -> None:
        self._redis = RedisClient(url)
        self._seconds = records.kept_seconds
        self._scripts = {text: self._redis.script(_SHARED + text) for text in (_ACQUIRE, _COMMIT, _READ, _ADDRESS)}

    async def acquire(self, lineage: str, renewals: int | None, holder: Holder, openings: Mapping[str, bytes]) -> bool:
        lease = (holder.run_id, encode(holder), holder.request, self._lifetime(held=True))
        return bool(await self._run(_ACQUIRE, lineage, renewals, *lease, *chain.from_iterable(openings.items())))

    async def commit(self, update: Update) -> Standing:
        entry, holder, held = update.entry, update.holder, not update.release
        answer = await self._run(
            _COMMIT,
            update.lineage,
            update.run_id,
            update.after,
            *((entry.number, entry.data, entry.spare) if entry else (None, None, None)),
            *((encode(holder), holder.request) if holder else (None, None)),
            held,
            update.drop_spares,
            self._lifetime(held=held),
        )
        standing: Standing = answer.decode()
        return standing

    async def find(self, run_id: str) -> Lineage | None:
        found = await self._run(_READ, "run", run_id)
        return _lineage(*found[0]) if found else None

    async def watched(self, request: str) -> list[Lineage]:
        return [_lineage(*row) for row in await self._run(_READ, "request", request)]

    async def unwatch(self, lineage: str, run_id: str) -> None:
        await self._run(_ADDRESS, lineage, run_id, "unwatch")

    async def ask_to_stop(self, lineage: str, run_id: str) -> None:
        await self._run(_ADDRESS, lineage, run_id, "stop")

    async def entries(self, lineage: str) -> list[StoredEntry]:
        async with self._redis.use() as client:
            fields = await client.hgetall(f"{_KEYS}lineage:{lineage}")
            entered = [(*name.decode().split(), data) for name, data in fields.items() if b" " in name]
            spares = {run: await client.hgetall(f"{_KEYS}spares:{run}") for run, number, _ in entered if number == "0"}
        return [StoredEntry(run, int(n), data, spares[run].get(n.encode(), b"")) for run, n, data in entered]

    async def drop_spares(self) -> None:
        async with self._redis.use() as client:
            async for key in client.scan_iter(f"{_KEYS}spares:*", count=1000):
                await client.unlink(key)

    async def close(self) -> None:
        await self._redis.close()

    def _lifetime(self, *, held: bool) -> int:
        """In milliseconds."""
        seconds = max(self._seconds, HELD_SECONDS) if held else self._seconds
        return int(seconds * 1000) + 1

    async def _run(self, script: str, *arguments: object) -> Any:
        async with self._redis.use():
            return await self._scripts[script](args=list(map(_for_lua, arguments)))


def _for_lua(value: object) -> object:
    """Nothing and false are both the empty string."""
    if value is None or value is False:
        return ""
    return "1" if value is True else value


def _lineage(id: bytes, holder: bytes, held: bytes, renewals: bytes, ms: int, request: bytes, whole: bytes) -> Lineage:
    return Lineage(
        id.decode(), decode(holder, Holder), bool(held), int(renewals), ms / 1000, bool(request), bool(whole)
    )
