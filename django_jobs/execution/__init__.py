"""A claim goes in, an outcome comes out. Threads, processes and timing belong to `worker`."""
