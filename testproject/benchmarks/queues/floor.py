import json
import time
import uuid
from typing import Any

import redis
from django.db import connection
from harness import STORE, URL, probe

BATCH = 500

if STORE == "redis":
    client = redis.Redis.from_url(URL)
    _add = client.register_script("""
        for i = 1, #ARGV, 2 do
          redis.call('HSET', ARGV[i], 'payload', ARGV[i + 1]); redis.call('ZADD', 'ready', 0, ARGV[i])
        end""")
    _turn = client.register_script("""
        for i = 4, #ARGV do
          if redis.call('HGET', ARGV[i], 'token') == ARGV[3] then
            redis.call('ZREM', 'running', ARGV[i]); redis.call('ZADD', 'done', 0, ARGV[i])
          end
        end
        local ids, jobs = redis.call('ZPOPMIN', 'ready', ARGV[1]), {}
        for i = 1, #ids, 2 do
          redis.call('HSET', ids[i], 'token', ARGV[2]); redis.call('ZADD', 'running', 0, ids[i])
          jobs[#jobs + 1] = {ids[i], redis.call('HGET', ids[i], 'payload')}
        end
        return jobs""")

    def enqueue_many(items: list[dict[str, Any]]) -> None:
        _add(args=[part for data in items for part in (f"{time.time_ns()}{data['n']}", json.dumps(data))])

    def turn(done: list[Any], old_token: str, token: str) -> list[Any]:
        return _turn(args=[BATCH, token, old_token, *done])

    def unfinished() -> int:
        return client.zcard("ready") + client.zcard("running")

else:
    POSTGRES = STORE == "postgres"
    EACH = "json_array_elements_text(%s::json)" if POSTGRES else "json_each(%s)"
    ANY = "id = ANY(ARRAY({}))" if POSTGRES else "id IN ({})"
    LOCK = " FOR UPDATE SKIP LOCKED" if POSTGRES else ""

    def execute(statement: str, *params: object) -> Any:
        with connection.cursor() as cursor:
            cursor.execute(statement, params)
            return cursor.fetchall() if cursor.description else None

    def setup() -> None:
        key = "bigserial" if POSTGRES else "integer"
        execute(f"CREATE TABLE floor (id {key} PRIMARY KEY, payload text, state int DEFAULT 0, token text)")
        execute("CREATE INDEX floor_ready ON floor (id) WHERE state = 0")

    def enqueue_many(items: list[dict[str, Any]]) -> None:
        execute(
            f"INSERT INTO floor (payload) SELECT value FROM {EACH}" + " AS value" * POSTGRES,
            json.dumps(items),
        )

    def turn(done: list[Any], old_token: str, token: str) -> list[Any]:
        finished = ANY.format(f"SELECT CAST(value AS bigint) FROM {EACH}" + " AS value" * POSTGRES)
        execute(f"UPDATE floor SET state = 2 WHERE {finished} AND token = %s", json.dumps(done), old_token)
        ready = ANY.format(f"SELECT id FROM floor WHERE state = 0 ORDER BY id LIMIT {BATCH}{LOCK}")
        return execute(f"UPDATE floor SET state = 1, token = %s WHERE {ready} RETURNING id, payload", token)

    def unfinished() -> int:
        return execute("SELECT count(*) FROM floor WHERE state < 2")[0][0]


def enqueue(data: dict[str, Any]) -> None:
    enqueue_many([data])


if __name__ == "__main__":
    jobs, token = [], ""
    while True:
        old_token, token = token, uuid.uuid4().hex
        jobs = turn([job_id for job_id, _ in jobs], old_token, token)
        for _, payload in jobs:
            probe.run(json.loads(payload))
        if not jobs:
            time.sleep(0.05)
