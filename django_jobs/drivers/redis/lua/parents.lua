#!lua flags=no-cluster,no-writes
-- uses: fields
local slices = {}
for index, id in ipairs(split(ARGV[3])) do
  slices[index] = join(call('LRANGE', prefix .. 'parents:' .. id, ARGV[4], ARGV[5]))
end
return slices
