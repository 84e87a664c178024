from harness import probe
from huey.contrib.djhuey import HUEY, task

enqueue = task()(probe.run)
unfinished = HUEY.pending_count
