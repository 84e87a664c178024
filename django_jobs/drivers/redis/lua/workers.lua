#!lua flags=no-cluster,no-writes
-- uses: fields
-- (id, seen at, details, stop requested) for each live worker.
local workers = {}
for _, id in ipairs(call('ZRANGE', prefix .. 'expiry:workers', '(' .. now_text, 'inf', 'BYSCORE')) do
  local entry = call('HGET', prefix .. 'workers', id)
  if entry then
    workers[#workers + 1] = id .. '\0' .. entry .. '\0' .. call('SISMEMBER', prefix .. 'stopping', id)
  end
end
return join(workers)
