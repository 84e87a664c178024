#!lua flags=no-cluster,allow-oom
if ARGV[4] then
  call('HSET', prefix .. 'config', ARGV[3], ARGV[4])
else
  call('HDEL', prefix .. 'config', ARGV[3])
end
