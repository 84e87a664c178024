#!lua flags=no-cluster,allow-oom
-- uses: fields
for _, id in ipairs(split(ARGV[3])) do
  if call('HEXISTS', prefix .. 'workers', id) == 1 then call('SADD', prefix .. 'stopping', id) end
end
