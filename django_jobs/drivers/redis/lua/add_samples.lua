#!lua flags=no-cluster,allow-oom
-- uses: fields
-- Takes (minute, field, amount) for each total.
local fields = split(ARGV[3])
for index = 1, #fields, 3 do
  local minute = fields[index]
  call('HINCRBY', prefix .. 'totals:' .. minute, fields[index + 1], fields[index + 2])
  call('ZADD', prefix .. 'minutes', minute, minute)
end
