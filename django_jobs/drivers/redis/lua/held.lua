#!lua flags=no-cluster,no-writes
-- uses: fields records
local holds = {}
for index, job in ipairs((load(call('ZRANGE', prefix .. 'held:' .. ARGV[3], '0', '-1')))) do
  holds[index] = job.id .. '\0' .. job.token .. '\0' .. (job.extra.cancel_requested or '')
end
return join(holds)
