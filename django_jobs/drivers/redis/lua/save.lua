#!lua flags=no-cluster,allow-oom
-- uses: records
local id, progress, checkpoint = ARGV[3], ARGV[5], ARGV[6]
if not current_claim(id, ARGV[4]) then return 0 end
if progress ~= '' then call('HSET', prefix .. 'progress', id, progress) end
if checkpoint ~= '' then call('HSET', prefix .. 'checkpoint', id, checkpoint) end
return 1
