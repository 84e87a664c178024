#!lua flags=no-cluster,allow-oom
call('ZREM', prefix .. 'ticks', ARGV[3])
return call('HDEL', prefix .. 'schedules', ARGV[3])
