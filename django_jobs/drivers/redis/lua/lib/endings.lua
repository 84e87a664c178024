-- uses: changes keys
-- How jobs end and are deleted, and the countdown rule. Call `count_down` before `flush`.
local FINAL = {succeeded = true, failed = true, cancelled = true}
local ended = {}

local function finish(job, state)
  move(job, state)
  job.finished_at = now_text
  if key_ends_with_job(job) then free_key(job) end
  if job.extra.group_id then ended[#ended + 1] = job end
end

local function waiting_children(job)
  local waiting = {}
  for _, child in ipairs((load(call('LRANGE', prefix .. 'children:' .. job.id, '0', '-1')))) do
    if child.state == 'waiting' then waiting[#waiting + 1] = child end
  end
  return waiting
end

local function needs_success(child)
  return child.extra.trigger == nil or child.extra.trigger == 'success'
end

-- A step of 1 counts a parent as ended, and -1 takes that back.
local function count_parent(child, succeeded, step)
  change(child)
  local extra = child.extra
  extra.ended = (extra.ended or 0) + step
  if not succeeded then extra.unsuccessful = (extra.unsuccessful or 0) + step end
  if extra.ended < extra.parent_count then return end
  if extra.trigger == 'failure' and (extra.unsuccessful or 0) == 0 then
    finish(child, 'cancelled')
  else
    local run_at = math.max(tonumber(child.run_at), now + (extra.delay or 0))
    move(child, run_at > now and 'scheduled' or 'ready')
    child.run_at = digits(run_at)
  end
end

-- `ended` grows while this walks it, so a long chain needs no recursion.
local function count_down()
  for _, parent in ipairs(ended) do
    for _, child in ipairs(waiting_children(parent)) do
      if parent.state == 'succeeded' or not needs_success(child) then
        count_parent(child, parent.state == 'succeeded', 1)
      elseif parent.state == 'cancelled' then
        finish(child, 'cancelled')
      end
    end
  end
  ended = {}
end

-- Deletes finished jobs, and returns their ids.
local function erase(jobs)
  local ids = {}
  for index, job in ipairs(jobs) do
    ids[index] = job.id
    if job.extra.group_id then
      for _, child in ipairs(job.state == 'failed' and waiting_children(job) or {}) do
        if needs_success(child) then finish(child, 'cancelled') end
      end
      call('UNLINK', prefix .. 'children:' .. job.id, prefix .. 'parents:' .. job.id)
    end
    if job.extra.key and job.extra.key_until ~= 'ttl' then free_key(job) end
    each_label(job, unlist)
    move(job, 'deleted')
  end
  for _, hash in ipairs({'records', 'payload', 'errors', 'result', 'progress', 'checkpoint'}) do
    if call('EXISTS', prefix .. hash) == 1 then call_many('HDEL', prefix .. hash, ids) end
  end
  return ids
end
