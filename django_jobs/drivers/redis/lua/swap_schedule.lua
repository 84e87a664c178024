#!lua flags=no-cluster
-- uses: insert
-- The last argument, the revision expected, is left out if no schedule is.
local jobs, key, revision, next_at, body, expected = unpack(ARGV, 3)
local stored = call('HGET', prefix .. 'schedules', key)
local current = stored and struct.unpack('s', stored) or nil
if current == revision then return 1 end
if current ~= expected then return 0 end

call('HSET', prefix .. 'schedules', key, revision .. '\0' .. body)
if next_at == '' then
  call('ZREM', prefix .. 'ticks', key)
else
  call('ZADD', prefix .. 'ticks', next_at, key)
end
insert(jobs)
return 1
