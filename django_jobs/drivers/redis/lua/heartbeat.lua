#!lua flags=no-cluster,allow-oom
-- uses: fields
local lease_ends = digits(now + ARGV[4])
for _, worker in ipairs(split(ARGV[3])) do
  local key, entries = prefix .. 'held:' .. worker, {}
  for index, id in ipairs(call('ZRANGE', key, '0', '-1')) do
    entries[2 * index - 1], entries[2 * index] = lease_ends, id
  end
  call_many('ZADD', key, entries)
end
