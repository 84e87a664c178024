#!lua flags=no-cluster,no-writes
-- uses: fields
-- For a few minutes from the one given: the minute, then its fields and amounts.
local minutes = {}
for index, minute in ipairs(call('ZRANGE', prefix .. 'minutes', ARGV[3], 'inf', 'BYSCORE', 'LIMIT', '0', '120')) do
  minutes[index] = minute .. '\0' .. join(call('HGETALL', prefix .. 'totals:' .. minute))
end
return minutes
