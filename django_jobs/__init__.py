"""A job queue for Django. This module can be imported in settings.py."""

from django_jobs import failed, schedules
from django_jobs.backoff import Exponential, Fixed
from django_jobs.definition import BaseJob, job
from django_jobs.dispatching import adispatch, dispatch, dispatch_many
from django_jobs.exceptions import Fail, Snooze
from django_jobs.execution.running import current_job
from django_jobs.handles import JobHandle
from django_jobs.operations import cancel, counts, get_job, list_jobs, pause, prune, resume, size
from django_jobs.options import Unique
from django_jobs.records import JobRecord
from django_jobs.scheduling import schedule
from django_jobs.states import State
from django_jobs.worker.embedded import Worker
from django_jobs.workflows import Workflow, batch, chain

__all__ = [
    "BaseJob",
    "Exponential",
    "Fail",
    "Fixed",
    "JobHandle",
    "JobRecord",
    "Snooze",
    "State",
    "Unique",
    "Worker",
    "Workflow",
    "adispatch",
    "batch",
    "cancel",
    "chain",
    "counts",
    "current_job",
    "dispatch",
    "dispatch_many",
    "failed",
    "get_job",
    "job",
    "list_jobs",
    "pause",
    "prune",
    "resume",
    "schedule",
    "schedules",
    "size",
]
