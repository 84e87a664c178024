#!lua flags=no-cluster,allow-oom
-- uses: fields changes
local ids = {}
for _, job in ipairs((load(split(ARGV[3])))) do
  if job.state == 'scheduled' then
    move(job, 'ready')
    job.run_at, ids[#ids + 1] = now_text, job.id
  end
end
flush()
return join(ids)
