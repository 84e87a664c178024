from typing import Any

import redis
from celery import Celery
from harness import URL, probe

app = Celery(broker=URL)
app.conf.update(task_acks_late=True, task_reject_on_worker_lost=True, task_ignore_result=True)


@app.task(name="noop")
def noop(data: dict[str, Any]) -> None:
    probe.run(data)


enqueue = noop.delay


def unfinished() -> int:
    with redis.Redis.from_url(URL) as connection:
        return connection.llen("celery") + connection.hlen("unacked")
