from typing import Any

import redis
from django_vtasks import task
from harness import URL, probe


@task
async def noop(data: dict[str, Any]) -> None:  # async is its fast path
    probe.run(data)


enqueue = noop.enqueue


def unfinished() -> int:
    client = redis.Redis.from_url(URL)
    return sum(client.llen(key) for key in client.scan_iter(_type="list"))
