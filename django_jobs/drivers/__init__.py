"""The driver seam: subclass `Driver` to keep jobs in a store of your own."""

from django_jobs.drivers.base import Driver
from django_jobs.drivers.presence import StoredWorker
from django_jobs.drivers.schedules import StoredSchedule
from django_jobs.drivers.statistics import Sample
from django_jobs.drivers.values import (
    FailureGroup,
    Gate,
    Hold,
    NewJob,
    Outcome,
    Query,
    QueueSummary,
    StoredJob,
)

__all__ = [
    "Driver",
    "FailureGroup",
    "Gate",
    "Hold",
    "NewJob",
    "Outcome",
    "Query",
    "QueueSummary",
    "Sample",
    "StoredJob",
    "StoredSchedule",
    "StoredWorker",
]
