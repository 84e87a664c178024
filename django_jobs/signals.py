"""Signals. A receiver that raises is logged, and changes nothing else.

The sender of a job's signal is its class or its `@job` function, or None if this process does not have it.
"""

from django.dispatch import Signal

__all__ = [
    "dispatch_failed",
    "job_cancelled",
    "job_dispatched",
    "job_failed",
    "job_retrying",
    "job_started",
    "job_succeeded",
    "worker_error",
    "worker_started",
    "worker_stopped",
]

job_dispatched = Signal()  # job
job_started = Signal()  # job
job_succeeded = Signal()  # job
job_retrying = Signal()  # job, exception
job_failed = Signal()  # job, exception
job_cancelled = Signal()  # job
dispatch_failed = Signal()  # job, exception

worker_started = Signal()  # worker: its id
worker_stopped = Signal()  # worker
worker_error = Signal()  # worker, exception
