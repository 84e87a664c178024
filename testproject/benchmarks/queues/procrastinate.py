from typing import Any

from harness import probe
from procrastinate.contrib.django import app
from procrastinate.contrib.django.models import ProcrastinateJob

noop = app.task(name="noop")(probe.run)


def enqueue(data: dict[str, Any]) -> None:
    noop.defer(data=data)


def enqueue_many(items: list[dict[str, Any]]) -> None:
    noop.batch_defer(*({"data": data} for data in items))


def unfinished() -> int:
    return ProcrastinateJob.objects.exclude(status="succeeded").count()
