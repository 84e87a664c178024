#!lua flags=no-cluster,allow-oom
-- uses: gates
local id, token, gate, limit, ttl, bound = unpack(ARGV, 3)
local job = current_claim(id, token)
if not job then return 0 end
if call('HEXISTS', prefix .. 'gates', gate) == 1 then call('HSET', prefix .. 'gates', gate, limit) end

local slots, slot = prefix .. 'slots:' .. gate, id .. '\0' .. token
local taken = live_slots(gate)
if call('ZSCORE', slots, slot) then return 1 end
if taken >= tonumber(limit) then return 0 end

local expiry = ttl == '' and 'inf' or digits(now + ttl)
call('ZADD', slots, expiry, slot)
if ttl ~= '' then
  call('ZADD', prefix .. 'expiry:slots', 'GT', expiry, gate)
  call('ZADD', prefix .. 'reviews', 'XX', 'LT', expiry, gate)
end
set_extra(job, 'slots', job.extra.slots or {})
job.extra.slots[gate] = bound == '1'
call('HSET', prefix .. 'records', id, encode(job))
return 1
