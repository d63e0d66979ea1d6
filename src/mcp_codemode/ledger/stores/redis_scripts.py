"""The ledger's keys in Redis, and the Lua scripts that read and change them atomically.

The keys are a stored format. Each follows `KEY_PREFIX`:

    lineage:ID        hash     the lineage's lease and its entries, so that Redis expires or evicts them together
    run:RUN           string   the id of the run's lineage
    spares:RUN        hash     the run's spare chunks, by entry number
    watched:REQUEST   set      the ids of the lineages that are watched under this request key
    marker            string   the digest of the current marker script; see `redis_marker.py`
    check             string   written only to see whether Redis takes writes

The fields of a lineage's hash:

    RUN NUMBER   one entry of the log; only these fields have a space in their names
    run          the id of the latest run
    holder       its `LeaseOwner`
    request      its request key while it is watched
    held         whether the lease has not been released
    renewals     how often the lease has been renewed or taken over
    renewed      the time of the last renewal, in milliseconds on Redis's clock
    stop         whether someone has asked the latest run to stop
    broken       whether an acknowledged entry was lost, or may have been

These fields describe the server at the last renewal:

    process      the id of the Redis process, or '' if the user may not call INFO
    marker       the marker script, which stands in for `process`
    durable      whether the process had an append-only file
    replication  its replication id, if it had replicas; a promotion changes that id
    origin       without INFO, a copy of `renewals` that is kept out of the replication stream

In fields and arguments, true is '1', and both false and None are ''. Lifetimes are in milliseconds. Any script may
arrive twice after a connection breaks, so each must be safe to repeat.
"""

from mcp_codemode.store.redis_client import PREFIX

KEY_PREFIX = f"{PREFIX}:ledger:"
MARKER_KEY = f"{KEY_PREFIX}marker"

# `redis_marker.py` puts the definition of `marker` before this.
_FUNCTIONS = f"""
local prefix = '{KEY_PREFIX}'
if redis.call('GET', '{MARKER_KEY}') ~= marker then return redis.error_reply('NOSCRIPT The marker has changed.') end

local function flag(condition)
    return condition and '1' or ''
end

local function now()
    local time = redis.call('TIME')
    return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Returns '' if the user may not call INFO.
local sections = {{}}
local function info(section, field)
    if not sections[section] then
        local text = redis.pcall('INFO', section)
        sections[section] = type(text) == 'string' and text or ''
    end
    return string.match(sections[section], '\\n' .. field .. ':([%w-]+)') or ''
end

local function is_durable()
    return info('persistence', 'aof_enabled') == '1'
end

local function was_promoted()
    local offset = info('replication', 'second_repl_offset')
    return offset ~= '' and offset ~= '-1'
end

local function replication_id()
    if info('replication', 'repl_backlog_active') ~= '1' then return '' end
    return info('replication', 'master_replid')
end

-- Returns -1 if the user may not call INFO.
local function online_replicas()
    if info('replication', 'role') == '' then return -1 end
    return select(2, string.gsub(sections['replication'], 'state=online', ''))
end

-- Fails with READONLY on a replica, whose data may be old. A script that writes fails there anyway.
local function require_primary()
    local reply = redis.pcall('UNLINK', prefix .. 'check')
    if type(reply) == 'table' and string.find(reply.err, 'READONLY') then redis.call('UNLINK', prefix .. 'check') end
end

-- Says whether this server made the lineage's last renewal, and has not taken another server's data since.
local function is_same_server(key)
    local process, stored_marker, replication, origin, renewals = unpack(redis.call(
        'HMGET', key, 'process', 'marker', 'replication', 'origin', 'renewals'))
    local this_process = info('server', 'run_id')
    if process == '' or this_process == '' then
        -- Before 7.0, which added this constant, replicas get the marker too.
        if not rawget(redis, 'REDIS_VERSION_NUM') or stored_marker ~= marker then return false end
        return process ~= '' or not replication or origin == renewals
    end
    if process ~= this_process then return false end
    if not replication then return true end  -- An earlier release stored the lineage.
    if replication == '' then return not was_promoted() end
    return replication == replication_id()
end

-- Says whether Redis has restarted from its own append-only file, which has every run that took the lease.
local function has_own_file(key)
    local durable, replication = unpack(redis.call('HMGET', key, 'durable', 'replication'))
    if was_promoted() then return false end
    -- The earliest lineages have no `durable` field, and they must still resume from a backup.
    if not durable then return true end
    -- With replicas, this could be one of them that was promoted and then restarted.
    return durable == '1' and is_durable() and (replication or '') == ''
end

-- Says whether Redis is sure to have kept all of a lineage's claims.
local function is_intact(key)
    local held, broken = unpack(redis.call('HMGET', key, 'held', 'broken'))
    if broken then return false end
    return is_same_server(key) or (held == '' and has_own_file(key))
end

local function note_server(key)
    local process = info('server', 'run_id')
    redis.call('HSET', key, 'process', process, 'marker', marker, 'durable', flag(is_durable()))
    redis.call('HSET', key, 'replication', replication_id())
    if process ~= '' then return end
    -- A primary that becomes a replica and is promoted again still has its marker, but its new data lacks this field.
    pcall(redis.set_repl, redis.REPL_NONE)  -- Not every server that speaks the protocol has this.
    redis.call('HSET', key, 'origin', redis.call('HGET', key, 'renewals'))
    pcall(redis.set_repl, redis.REPL_ALL)
end

-- Moves a lineage into the watched set of this request key, or out of any set if the key is ''.
local function watch(id, request, lifetime)
    local key = prefix .. 'lineage:' .. id
    local old_request = redis.call('HGET', key, 'request')
    if old_request and old_request ~= request then
        redis.call('SREM', prefix .. 'watched:' .. old_request, id)
    end
    redis.call('HSET', key, 'request', request)
    if request ~= '' then
        local set = prefix .. 'watched:' .. request
        redis.call('SADD', set, id)
        if redis.call('PTTL', set) < tonumber(lifetime) then redis.call('PEXPIRE', set, lifetime) end
    end
end

local function save_lease(id, run, owner, request, held, lifetime)
    local key = prefix .. 'lineage:' .. id
    redis.call('HSET', key, 'run', run, 'holder', owner, 'held', held, 'renewed', now())
    note_server(key)
    redis.call('PEXPIRE', key, lifetime)
    redis.call('SET', prefix .. 'run:' .. run, id, 'PX', lifetime)
    watch(id, request, lifetime)
end
"""


def _script(body: str) -> str:
    return _FUNCTIONS + body


ACQUIRE = _script("""
local id, renewals, run, owner, request, lifetime = unpack(ARGV, 1, 6)
local key = prefix .. 'lineage:' .. id
local stored_run, stored_renewals = unpack(redis.call('HMGET', key, 'run', 'renewals'))
if stored_run == run then return 1 end  -- This script has arrived twice.
-- Redis may have failed over since the lineage was read.
if (stored_renewals or '') ~= renewals or (stored_run and not is_intact(key)) then
    require_primary()
    return 0
end

local new_renewals = 0
if renewals ~= '' then new_renewals = renewals + 1 end
redis.call('HSET', key, 'stop', '', 'renewals', new_renewals)
-- The remaining arguments are pairs of a run's id and its first entry.
for i = 7, #ARGV, 2 do
    redis.call('HSET', key, ARGV[i] .. ' 0', ARGV[i + 1])
    redis.call('SET', prefix .. 'run:' .. ARGV[i], id, 'PX', lifetime)
end
save_lease(id, run, owner, request, '1', lifetime)
return 1
""")

# This returns the status and, for a renewal, the number of replicas.
COMMIT = _script("""
local id, run, after, number, data, spare, owner, request, held, drop_spares, lifetime, lease_ms = unpack(ARGV)
local key = prefix .. 'lineage:' .. id
local spares = prefix .. 'spares:' .. run
local stored_run, stored_held, stop, renewed = unpack(redis.call('HMGET', key, 'run', 'held', 'stop', 'renewed'))
if redis.call('HEXISTS', key, run .. ' ' .. after) == 0 then
    require_primary()
    if stored_run then redis.call('HSET', key, 'broken', '1') end
    return {'lost', 0}
end
if stored_run ~= run or stored_held == '' then
    require_primary()
    return {'taken', 0}
end

-- This server has all of the run's claims. But if it is a new one, it may lack a resume that the old one allowed,
-- either because the lease had expired or because an earlier copy of this release had arrived there.
local has_expired = now() - renewed > tonumber(lease_ms)
if (has_expired or held == '') and not is_same_server(key) and not has_own_file(key) then
    redis.call('HSET', key, 'broken', '1')
    if held ~= '' then return {'lost', 0} end
end

if data ~= '' then redis.call('HSET', key, run .. ' ' .. number, data) end
if spare ~= '' then redis.call('HSET', spares, number, spare) end
if drop_spares ~= '' then
    redis.call('UNLINK', spares)
else
    redis.call('PEXPIRE', spares, lifetime)
end
local replicas = 0
if owner ~= '' then
    redis.call('HINCRBY', key, 'renewals', 1)
    save_lease(id, run, owner, request, held, lifetime)
    replicas = online_replicas()
end
if stop == '' then return {'held', replicas} end
return {'stop', replicas}
""")

CHECK = _script("""
redis.call('SET', prefix .. 'check', '1', 'PX', 1000)
return {'held', online_replicas()}
""")

READ_ENTRIES = _script("""
require_primary()
return redis.call('HGETALL', prefix .. 'lineage:' .. ARGV[1])
""")

READ_LINEAGES = _script("""
require_primary()
local kind, name = unpack(ARGV)
local ids = {}
if kind == 'run' then
    local id = redis.call('GET', prefix .. 'run:' .. name)
    if id then ids = {id} end
else
    ids = redis.call('SMEMBERS', prefix .. 'watched:' .. name)
end

local rows = {}
for _, id in ipairs(ids) do
    local key = prefix .. 'lineage:' .. id
    local owner, held, renewals, renewed, request = unpack(redis.call(
        'HMGET', key, 'holder', 'held', 'renewals', 'renewed', 'request'))
    if owner then
        table.insert(rows, {id, owner, held, renewals, now() - renewed, request, flag(is_intact(key))})
    end
end
return rows
""")

STOP_OR_UNWATCH = _script("""
require_primary()
local id, run, action = unpack(ARGV)
local key = prefix .. 'lineage:' .. id
if redis.call('HGET', key, 'run') ~= run then return end
if action == 'stop' then
    redis.call('HSET', key, 'stop', '1')
else
    watch(id, '')
end
""")

SCRIPTS = (ACQUIRE, COMMIT, CHECK, READ_ENTRIES, READ_LINEAGES, STOP_OR_UNWATCH)

# This stores a new marker, unless another gateway has just done so, and returns the one in force.
REPLACE_MARKER = f"""
local old, new = unpack(ARGV)
if (redis.call('GET', '{MARKER_KEY}') or '') == old then redis.call('SET', '{MARKER_KEY}', new) end
return redis.call('GET', '{MARKER_KEY}')
"""
