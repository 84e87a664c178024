-- Starts every script. ARGV holds the key prefix, the clock's offset, then the script's own arguments.
local call, prefix = redis.call, ARGV[1]

local stored_format = call('GET', prefix .. 'format')
if stored_format and tonumber(stored_format) > FORMAT_VERSION then
  return redis.error_reply('NEWERFORMAT ' .. stored_format)
end

-- Lua's own conversion keeps only 14 digits.
local function digits(number)
  return string.format('%.0f', number)
end

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000) + ARGV[2]
local now_text = digits(now)

-- Runs a command on any number of arguments, although `unpack` takes fewer than 8,000.
local function call_many(command, key, arguments)
  for first = 1, #arguments, 4000 do
    call(command, key, unpack(arguments, first, math.min(first + 3999, #arguments)))
  end
end

-- The lowest score in a sorted set, as text.
local function first_score(key)
  return call('ZRANGE', key, '0', '0', 'WITHSCORES')[2]
end

local function due(key, limit)
  return call('ZRANGE', key, '-inf', now_text, 'BYSCORE', 'LIMIT', '0', limit)
end
