#!lua flags=no-cluster,allow-oom
local key, by, ttl = unpack(ARGV, 3)
local counters, expiries = prefix .. 'counters', prefix .. 'expiry:counters'
local expiry = call('ZSCORE', expiries, key)
if expiry and tonumber(expiry) <= now then
  call('HDEL', counters, key)
  call('ZREM', expiries, key)
end
local is_new = call('HEXISTS', counters, key) == 0
call('HINCRBY', counters, key, by)
if is_new and ttl ~= '' then call('ZADD', expiries, now + ttl, key) end
-- As text, since a Lua number cannot hold every 64-bit integer.
return call('HGET', counters, key)
