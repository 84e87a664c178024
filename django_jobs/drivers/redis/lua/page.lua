#!lua flags=no-cluster,no-writes
-- uses: fields records
-- A page from each index, greatest id first. Returns for each the ids that match the query, if there is one,
-- and last the id to go on from, which is empty at the end.
local from, size, query = ARGV[3], tonumber(ARGV[4]), ARGV[5] ~= '' and cjson.decode(ARGV[5])

local function matches(record)
  local state, queue, name, _, tenant = struct.unpack('sssss', record)
  if (query.state or state) ~= state or (query.queue or queue) ~= queue or (query.name or name) ~= name
    or (query.tenant or tenant) ~= tenant then
    return false
  end
  if not (query.key or query.group_id or query.exception) then return true end
  local extra = decode('', record).extra
  return (not query.key or query.key == extra.key) and (not query.group_id or query.group_id == extra.group_id)
    and (not query.exception or query.exception == (extra.exception or ''))
end

local pages = {}
for argument = 6, #ARGV do
  local ids = call('ZRANGE', prefix .. ARGV[argument], from, '-', 'BYLEX', 'REV', 'LIMIT', '0', size)
  local found, last = ids, ids[size] or ''
  if query and #ids > 0 then
    found = {}
    for index, record in ipairs(call('HMGET', prefix .. 'records', unpack(ids))) do
      if record and matches(record) then found[#found + 1] = ids[index] end
    end
  end
  found[#found + 1] = last
  pages[#pages + 1] = join(found)
end
return pages
