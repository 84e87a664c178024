from typing import Any

from django.tasks import task
from django_ox import bulk
from django_ox.models import OxTask
from harness import probe


@task
def noop(data: dict[str, Any]) -> None:
    probe.run(data)


enqueue = noop.enqueue


def enqueue_many(items: list[dict[str, Any]]) -> None:
    bulk.enqueue_many(noop, [((data,), {}) for data in items])


def unfinished() -> int:
    return OxTask.objects.exclude(status="SUCCESSFUL").count()
