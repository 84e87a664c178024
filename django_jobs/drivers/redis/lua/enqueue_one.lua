#!lua flags=no-cluster
-- uses: rotation
-- The usual dispatch: one job, due now, with no tenant, key or group. It writes what `insert` would.
local id, queue, name, priority, max_attempts, payload = struct.unpack('ssssss', ARGV[3])
local record = struct.pack(
  'sssssssssssssss', 'ready', queue, name, priority, '', now_text, now_text, '0', max_attempts, '0',
  '', '', '', '', ''
)
if call('HSETNX', prefix .. 'records', id, record) == 0 then return end
if not stored_format then call('SET', prefix .. 'format', FORMAT_VERSION) end
call('HSET', prefix .. 'payload', id, payload)

local index, lane = 'ready\0' .. queue .. '\0' .. name .. '\0', priority .. '\0' .. queue .. '\0'
call('ZADD', prefix .. 'ids:' .. index, '0', id)
call('SADD', prefix .. 'indexes', index)
call('ZADD', prefix .. 'lane:' .. lane, now_text, id)
if call('ZADD', prefix .. 'heads:' .. queue, 'LT', now_text, lane) == 1 then join_rotation(priority, queue, '') end
redis.pcall('PUBLISH', prefix .. 'wake', queue)
