#!lua flags=no-cluster,no-writes
-- uses: reply
local ids, brief = split(ARGV[3]), ARGV[4] == '1'
return reply_with(load(ids), ids, brief)
