#!lua flags=no-cluster,allow-oom
-- Drops a batch each of expired counters, keys and slots. Returns 1 if there may be more.
local more = 0
for _, kind in ipairs({'counters', 'unique', 'slots'}) do
  local names = due(prefix .. 'expiry:' .. kind, BATCH)
  if kind == 'slots' then
    for _, gate in ipairs(names) do call('ZREMRANGEBYSCORE', prefix .. 'slots:' .. gate, '-inf', now_text) end
  else
    call_many('HDEL', prefix .. kind, names)
  end
  call_many('ZREM', prefix .. 'expiry:' .. kind, names)
  if #names == BATCH then more = 1 end
end
return more
