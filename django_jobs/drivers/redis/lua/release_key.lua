#!lua flags=no-cluster,allow-oom
-- uses: keys
local job = current_claim(ARGV[3], ARGV[4])
if job and job.extra.key then free_key(job) end
