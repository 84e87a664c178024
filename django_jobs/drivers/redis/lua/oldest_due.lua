#!lua flags=no-cluster,no-writes
-- uses: fields
local times = {}
for index, queue in ipairs(split(ARGV[3])) do
  local oldest, scheduled = first_score(prefix .. 'heads:' .. queue), first_score(prefix .. 'scheduled:' .. queue)
  if scheduled and tonumber(scheduled) <= math.min(now, oldest or now) then oldest = scheduled end
  times[index] = oldest and digits(oldest) or ''
end
return join(times)
