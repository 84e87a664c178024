#!lua flags=no-cluster,allow-oom
call('HDEL', prefix .. 'counters', ARGV[3])
call('ZREM', prefix .. 'expiry:counters', ARGV[3])
