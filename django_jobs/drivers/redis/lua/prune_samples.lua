#!lua flags=no-cluster,allow-oom
local minutes = call('ZRANGE', prefix .. 'minutes', '-inf', '(' .. digits(now - ARGV[3]), 'BYSCORE')
for _, minute in ipairs(minutes) do call('UNLINK', prefix .. 'totals:' .. minute) end
call_many('ZREM', prefix .. 'minutes', minutes)
