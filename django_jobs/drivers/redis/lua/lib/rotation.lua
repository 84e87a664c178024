-- Whose turn it is. A level is "priority NUL queue", and a lane is "level NUL tenant".

-- One score that sorts by priority, highest first, and then by a time or a turn.
local function rank(priority, order)
  return -priority * 2 ^ 46 + order
end

-- A lane that was empty goes to the back.
local function join_rotation(priority, queue, tenant)
  local level, turn = priority .. '\0' .. queue, call('INCR', prefix .. 'turn')
  call('ZADD', prefix .. 'rotation:' .. level, turn, tenant)
  call('ZADD', prefix .. 'rotation', 'NX', rank(priority, turn), level)
end

-- Brings the rotations into line with a lane that has gained or lost jobs.
local function review_lane(lane)
  local priority, queue, tenant = struct.unpack('sss', lane .. '\0')
  local level = priority .. '\0' .. queue
  local tenants, heads = prefix .. 'rotation:' .. level, prefix .. 'heads:' .. queue
  local head = first_score(prefix .. 'lane:' .. lane)
  if not head then
    call('ZREM', heads, lane)
    call('ZREM', tenants, tenant)
    if call('EXISTS', tenants) == 0 then
      call('ZREM', prefix .. 'rotation', level)
      if call('EXISTS', prefix .. 'rotation') == 0 then call('DEL', prefix .. 'turn') end
    end
  elseif call('ZADD', heads, head, lane) == 1 then
    join_rotation(priority, queue, tenant)
  end
end
