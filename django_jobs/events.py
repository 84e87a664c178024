"""Tells the project what happened, through logging and signals."""

import logging
from typing import Any

from django.dispatch import Signal

from django_jobs.drivers.values import StoredJob

logger = logging.getLogger("django_jobs")


def log_fields(job: StoredJob) -> dict[str, object]:
    return {"job_id": job.id, "job_name": job.name, "job_queue": job.queue, "job_attempt": job.attempts}


def send(signal: Signal, sender: object, **named: Any) -> None:
    try:
        signal.send_robust(sender, **named)
    except KeyboardInterrupt:
        raise
    except BaseException:  # send_robust() lets SystemExit through
        logger.exception("A signal receiver raised.")
