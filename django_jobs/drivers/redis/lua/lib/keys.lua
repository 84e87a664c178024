-- uses: records
-- The key rule.
local function key_field(job)
  return job.queue .. '\0' .. job.extra.key
end

-- Takes the job's key, or returns the id of the job that holds it.
local function take_key(job)
  local field = key_field(job)
  local holder = call('HGET', prefix .. 'unique', field)
  if holder then
    local expiry = call('ZSCORE', prefix .. 'expiry:unique', field)
    if expiry then
      if tonumber(expiry) > now then return holder end
      call('ZREM', prefix .. 'expiry:unique', field)
    elseif loaded[holder] or call('HEXISTS', prefix .. 'records', holder) == 1 then
      return holder
    end
  end
  call('HSET', prefix .. 'unique', field, job.id)
  if job.extra.key_until == 'ttl' then
    call('ZADD', prefix .. 'expiry:unique', now + (job.extra.key_ttl or 0), field)
  end
end

local function free_key(job)
  local field = key_field(job)
  if call('HGET', prefix .. 'unique', field) == job.id then
    call('HDEL', prefix .. 'unique', field)
    call('ZREM', prefix .. 'expiry:unique', field)
  end
end

local function key_ends_with_job(job)
  return job.extra.key and job.extra.key_until ~= 'ttl' and job.extra.key_until ~= 'deleted'
end
