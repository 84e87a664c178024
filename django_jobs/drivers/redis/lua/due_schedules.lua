#!lua flags=no-cluster,no-writes
local keys = due(prefix .. 'ticks', ARGV[3])
local schedules = {}
for index, key in ipairs(keys) do schedules[index] = call('HGET', prefix .. 'schedules', key) end
return schedules
