#!lua flags=no-cluster,allow-oom
local queue = ARGV[3]
if ARGV[4] == '1' then
  call('SADD', prefix .. 'paused', queue)
elseif call('SREM', prefix .. 'paused', queue) == 1 then
  redis.pcall('PUBLISH', prefix .. 'wake', queue)
end
