import json
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg
import uvloop
from harness import URL, probe
from pgqueuer import PgQueuer, run
from pgqueuer.db import AsyncpgDriver, AsyncpgPoolDriver
from pgqueuer.queries import Queries

# With a batch size it also gets a pool, which is its fastest way.
BATCH = {"batch_size": int(sys.argv[1])} if sys.argv[1:] else {}


@asynccontextmanager
async def worker() -> AsyncIterator[PgQueuer]:
    if BATCH:
        queuer = PgQueuer(AsyncpgPoolDriver(await asyncpg.create_pool(URL, min_size=4, max_size=4)))
    else:
        queuer = PgQueuer(AsyncpgDriver(await asyncpg.connect(URL)))

    @queuer.entrypoint("noop")
    async def noop(job: Any) -> None:
        probe.run(json.loads(job.payload))

    yield queuer


async def setup() -> None:
    global connection, queries
    connection = await asyncpg.connect(URL)
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()


async def enqueue(data: dict[str, Any]) -> None:
    await queries.enqueue("noop", json.dumps(data).encode())


async def enqueue_many(items: list[dict[str, Any]]) -> None:
    await queries.enqueue(["noop"] * len(items), [json.dumps(d).encode() for d in items], [0] * len(items))


async def unfinished() -> int:
    return await connection.fetchval("SELECT count(*) FROM pgqueuer")


if __name__ == "__main__":
    uvloop.run(run(worker, **BATCH))
