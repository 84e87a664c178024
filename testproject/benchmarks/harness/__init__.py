"""What every client and worker process loads. It is also the Django app in which the peers find the job."""

import os

# Set for each process by `Trial`.
QUEUE = os.environ.get("BENCH_QUEUE", "")
STORE = os.environ.get("BENCH_STORE", "")
URL = os.environ.get("BENCH_URL", "")
