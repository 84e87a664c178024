#!lua flags=no-cluster
-- uses: insert
return insert(ARGV[3])
