#!lua flags=no-cluster,allow-oom
-- uses: workers
drop_workers({ARGV[3]})
