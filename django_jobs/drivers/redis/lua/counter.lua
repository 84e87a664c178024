#!lua flags=no-cluster,no-writes
local expiry = call('ZSCORE', prefix .. 'expiry:counters', ARGV[3])
if expiry and tonumber(expiry) <= now then return '0' end
return call('HGET', prefix .. 'counters', ARGV[3]) or '0'
