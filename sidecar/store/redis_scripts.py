"""The Lua scripts of the store in Redis. Each is atomic. ARGV starts with an entry's lifetime and the size of all.

Whoever runs one puts a line before it that sets `prefix`, with which the keys begin.

Over its `maxmemory`, the server refuses a script whose first write needs memory. So only PUT starts with such a write.
"""

from sidecar.store.backend import ENTRY_BYTES, HOLD_BYTES
from sidecar.store.records import RECORD_START

PREFIX = "sidecar:1:"  # with the version of what is stored

# The server expires entries itself. Two indexes bound their size without touching its `maxmemory`: `used` orders the
# keys by the server's clock, and `sizes` has each one's size, and their sum under ''. `holds` has each entry's parts
# under its key, and the number of a part's holders under '#' and its key.
_COMMON = """
local used, sizes, holds = prefix .. 'used', prefix .. 'sizes', prefix .. 'holds'
local lifetime, limit = tonumber(ARGV[1]), tonumber(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + clock[2] / 1000

local function keep_indexes()
    for _, index in ipairs({used, sizes, holds}) do redis.call('PEXPIRE', index, lifetime) end
end

local function parts_of(key)
    return string.gmatch(redis.call('HGET', holds, key) or '', '%S+')
end

local function hold_parts(key, parts)
    if redis.call('HSETNX', holds, key, table.concat(parts, ' ')) == 0 then return end
    for _, part in ipairs(parts) do redis.call('HINCRBY', holds, '#' .. part, 1) end
end

-- Its parts are marked a moment later, so that none is pushed out before it.
local function mark_used(key)
    if redis.call('PEXPIRE', key, lifetime) == 0 then return end
    redis.call('ZADD', used, now, key)
    for part in parts_of(key) do
        if redis.call('PEXPIRE', part, lifetime) == 1 then redis.call('ZADD', used, now + 0.001, part) end
    end
end

local function remove(key)
    local found = redis.call('DEL', key)
    redis.call('HINCRBY', sizes, '', 0 - (redis.call('HGET', sizes, key) or 0))
    redis.call('HDEL', sizes, key)
    redis.call('ZREM', used, key)
    for part in parts_of(key) do
        if redis.call('HINCRBY', holds, '#' .. part, -1) <= 0 then
            redis.call('HDEL', holds, '#' .. part)
            remove(part)
        end
    end
    redis.call('HDEL', holds, key)
    return found
end
"""

MARK_USED = f"""{_COMMON}
for _, key in ipairs(KEYS) do mark_used(key) end
keep_indexes()
"""

# KEYS are the entry and its parts. ARGV goes on with their values, where '' stands for a part that was not sent. If any
# of those is not here, it writes nothing and returns their positions among the parts.
PUT = f"""{_COMMON}
local parts, missing = {{}}, {{}}
for i = 2, #KEYS do
    parts[i - 1] = KEYS[i]
    if ARGV[i + 2] == '' and redis.call('EXISTS', KEYS[i]) == 0 then missing[#missing + 1] = i - 2 end
end
if #missing > 0 then return missing end

local function add(key, value, part_count)
    local size = #value + {ENTRY_BYTES} + part_count * {HOLD_BYTES}
    redis.call('SET', key, value)
    redis.call('HINCRBY', sizes, '', size - (redis.call('HGET', sizes, key) or 0))
    redis.call('HSET', sizes, key, size)
end

add(KEYS[1], ARGV[3], #parts)
for i, part in ipairs(parts) do
    if ARGV[i + 3] ~= '' then add(part, ARGV[i + 3], 0) end
end
hold_parts(KEYS[1], parts)
mark_used(KEYS[1])
while tonumber(redis.call('HGET', sizes, '') or 0) > limit do
    local oldest = redis.call('ZRANGE', used, 0, 0)[1]
    if oldest then remove(oldest) else redis.call('DEL', sizes) end
end
keep_indexes()
return missing
"""

DELETE = f"""{_COMMON}
local found = remove(KEYS[1])
keep_indexes()
return found
"""

SWEEP = f"""{_COMMON}
local expired = redis.call('ZRANGEBYSCORE', used, '-inf', now - lifetime, 'LIMIT', 0, 100)
for _, key in ipairs(expired) do remove(key) end
keep_indexes()
return #expired
"""

# For each of KEYS, its value if it is a record that release 0.2 wrote and that does not hold its blocks yet.
UNMIGRATED = f"""{_COMMON}
local records = {{}}
for i, key in ipairs(KEYS) do
    local is_new = redis.call('HEXISTS', holds, key) == 1
    records[i] = not is_new and redis.call('GETRANGE', key, 0, 0) == '\\{RECORD_START[0]}' and redis.call('GET', key)
end
return records
"""

# KEYS are such a record and its blocks.
MIGRATE = f"""{_COMMON}
keep_indexes()
local key = table.remove(KEYS, 1)
if redis.call('EXISTS', key) == 1 then hold_parts(key, KEYS) end
keep_indexes()
"""
