from typing import Any

import django_rq
from harness import probe

queue = django_rq.get_queue()


def enqueue(data: dict[str, Any]) -> None:
    queue.enqueue(probe.run, data)


def enqueue_many(items: list[dict[str, Any]]) -> None:
    queue.enqueue_many([queue.prepare_data(probe.run, (data,)) for data in items])


def unfinished() -> int:
    registries = [queue.started_job_registry, queue.failed_job_registry]
    return queue.count + sum(queue.connection.zcard(registry.key) for registry in registries)
