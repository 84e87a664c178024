#!lua flags=no-cluster,no-writes
-- uses: fields
-- (state, queue, name, exception, size) of the id indexes that match a query.
local query, found = cjson.decode(ARGV[3]), {}
for _, index in ipairs(call('SMEMBERS', prefix .. 'indexes')) do
  local state, queue, name, exception = struct.unpack('ssss', index .. '\0')
  if (query.state or state) == state and (query.queue or queue) == queue and (query.name or name) == name
    and (query.exception or exception) == exception then
    found[#found + 1] = index .. '\0' .. call('ZCARD', prefix .. 'ids:' .. index)
  end
end
return join(found)
