-- Lists travel as one string of NUL-terminated fields, which costs far less than an argument for each.
local function split(text)
  local fields, count, position = {}, 0, 1
  while position <= #text do
    count = count + 1
    fields[count], position = struct.unpack('s', text, position)
  end
  return fields
end

local function join(fields)
  return #fields == 0 and '' or table.concat(fields, '\0') .. '\0'
end
