local function drop_workers(ids)
  call_many('HDEL', prefix .. 'workers', ids)
  call_many('ZREM', prefix .. 'expiry:workers', ids)
  call_many('SREM', prefix .. 'stopping', ids)
end
