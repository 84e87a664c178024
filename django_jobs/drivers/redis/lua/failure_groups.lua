#!lua flags=no-cluster,no-writes
-- uses: fields
-- (name, exception, count, first, last) for each group.
local groups = {}
for _, group in ipairs(call('SMEMBERS', prefix .. 'failures')) do
  local key = prefix .. 'failures:' .. group
  local first, last = first_score(key), call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]
  if first then groups[#groups + 1] = table.concat({group, call('ZCARD', key), digits(first), digits(last)}, '\0') end
end
return join(groups)
