#!lua flags=no-cluster,allow-oom
-- uses: fields listed reply
local limit, worker, token = tonumber(ARGV[3]), ARGV[4], ARGV[5]
lease_ends = digits(now + ARGV[6])

local wanted
if ARGV[7] then
  wanted = {}
  for _, queue in ipairs(split(ARGV[7])) do wanted[queue] = true end
end

local picks, count = {}, 0 -- the lane of each job to claim, in order
local levels_used, lanes_used = {}, {}

-- Deals from a level's lanes in turn, opening each only when its first turn comes.
local function next_lane(level)
  local lane
  local tenant = level.tenants[level.opened + 1]
  if tenant then
    local name = level.name .. '\0' .. tenant
    lane = {level = level, tenant = tenant, name = name, taken = 0}
    lane.size = call('ZCARD', prefix .. 'lane:' .. name)
    level.opened, lanes_used[#lanes_used + 1] = level.opened + 1, lane
  else
    lane = level[level.first]
    level.first = level.first + 1
  end
  if lane then
    lane.taken = lane.taken + 1
    if lane.taken < lane.size then level[#level + 1] = lane end
  end
  return lane
end

-- Deals from the levels of one priority in turn, until they or the limit run out.
local function deal(line)
  for _, level in ipairs(line) do
    if count == limit then return end
    if not level.tenants then
      level.tenants, level.turns = call('ZRANGE', level.key, '0', limit - count - 1), {}
      levels_used[#levels_used + 1] = level
    end
    local lane = next_lane(level)
    if lane then
      count = count + 1
      picks[count], line[#line + 1] = lane, level
      lane.turn, level.turn = count, count
    end
  end
end

local line = {}
for _, name in ipairs(call('ZRANGE', prefix .. 'rotation', '0', '-1')) do
  local priority, queue = struct.unpack('ss', name .. '\0')
  if line[1] and (line[1].priority ~= priority or #line == limit) then
    deal(line)
    line = {}
  end
  if count == limit then break end
  if (not wanted or wanted[queue]) and call('SISMEMBER', prefix .. 'paused', queue) == 0 then
    local key = prefix .. 'rotation:' .. name
    line[#line + 1] = {name = name, key = key, priority = priority, opened = 0, first = 1}
  end
end
deal(line)
if count == 0 then return reply_with({}) end

local turn = call('INCRBY', prefix .. 'turn', count) - count
for _, lane in ipairs(lanes_used) do
  local turns = lane.level.turns
  turns[#turns + 1] = digits(turn + lane.turn)
  turns[#turns + 1] = lane.tenant
end
for _, level in ipairs(levels_used) do
  call_many('ZADD', level.key, level.turns)
  if level.turn then call('ZADD', prefix .. 'rotation', rank(level.priority, turn + level.turn), level.name) end
end
for _, lane in ipairs(lanes_used) do
  local ids = call('ZRANGE', prefix .. 'lane:' .. lane.name, '0', digits(lane.taken - 1))
  if #ids == 0 then review_lane(lane.name) end
  lane.jobs, lane.taken = load_listed(ids, 'lane:', lane.name), 0
end

local jobs, seen_before = {}, {}
for _, lane in ipairs(picks) do
  lane.taken = lane.taken + 1
  local job = lane.jobs[lane.taken]
  if job then
    if job.started_at ~= '' then seen_before[#seen_before + 1] = job.id end
    move(job, 'running')
    job.attempts = job.attempts == '0' and '1' or digits(job.attempts + 1)
    job.started_at, job.worker, job.token = now_text, worker, token
    jobs[#jobs + 1] = job
  end
end
return reply_with(jobs, seen_before, false, flush())
