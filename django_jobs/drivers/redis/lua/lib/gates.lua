-- uses: listed
-- The slot rule.
local function live_slots(gate)
  call('ZREMRANGEBYSCORE', prefix .. 'slots:' .. gate, '-inf', now_text)
  return call('ZCARD', prefix .. 'slots:' .. gate)
end

local function drop_slot(gate, id, token)
  local dropped = call('ZREM', prefix .. 'slots:' .. gate, id .. '\0' .. token) == 1
  if call('EXISTS', prefix .. 'slots:' .. gate) == 0 then call('ZREM', prefix .. 'expiry:slots', gate) end
  return dropped
end

-- Makes ready as many parked jobs as there are free slots, and at most `most`; returns how many.
-- It reads the store, so flush before it as well as after.
local function wake(gate, most)
  local limit = call('HGET', prefix .. 'gates', gate)
  if not limit then
    call('ZREM', prefix .. 'reviews', gate)
    return 0
  end
  local free, ids = limit - live_slots(gate), {}
  if free > 0 then ids = call('ZRANGE', prefix .. 'parked:' .. gate, '0', math.min(free, most) - 1) end
  for _, job in ipairs(load_listed(ids, 'parked:', gate)) do move(job, 'ready') end

  local review = now + REVIEW_INTERVAL
  local expiry = first_score(prefix .. 'slots:' .. gate)
  if expiry and expiry ~= 'inf' then review = math.min(review, tonumber(expiry)) end
  if #ids == most and free > most then review = now end
  call('ZADD', prefix .. 'reviews', review, gate)
  return #ids
end
