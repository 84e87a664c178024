"""What a released version stored must open, and run to its end, in every later one."""

import json
import sqlite3
from contextlib import closing

import pytest
from django.core.management import call_command
from django.db import connection

from django_jobs import State, Worker, counts, failed, list_jobs, resume, schedules, size
from django_jobs.drivers.base import FORMAT_VERSION
from tests.release.freeze import FOLDER, VALUES
from tests.release.jobs import keep
from tests.support import wait_until


def load_sql(store, version, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "old.sqlite3")) as old:
        old.executescript((FOLDER / f"format-{version}.sql").read_text())
        if store.name == "sqlite":
            store.configure_database(NAME=str(path))
            return call_command("migrate", "django_jobs", verbosity=0)
        # The servers' tables are shared with other tests, so they get the rows and keep their schema.
        for (table,) in old.execute(
            "SELECT name FROM sqlite_master WHERE name GLOB 'django_jobs_*'"
        ).fetchall():
            rows = old.execute(f"SELECT * FROM {table}")
            columns = [connection.ops.quote_name(column[0]) for column in rows.description]
            insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join(['%s'] * len(columns))})"
            with connection.cursor() as cursor:
                for row in rows:
                    cursor.execute(insert, row)
    return None


def load_redis(store, version):
    client = store.redis()
    writers = {
        "string": client.set,
        "hash": lambda key, value: client.hset(key, mapping=value),
        "set": lambda key, value: client.sadd(key, *value),
        "list": lambda key, value: client.rpush(key, *value),
        "zset": client.zadd,
    }
    for key, (kind, value) in json.loads((FOLDER / f"format-{version}.redis.json").read_text()).items():
        writers[kind](store.prefix + key, value)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_format_opens_whole_and_finishes(store, ledger, version, tmp_path):
    load_redis(store, version) if store.name == "redis" else load_sql(store, version, tmp_path)
    store.configure(KEEP_SUCCEEDED=None)

    assert counts() == dict.fromkeys(State, 1) | {State.READY: 4, State.WAITING: 2}
    (done,), (dead,) = list_jobs(State.SUCCEEDED), failed.list()
    assert (done.args, done.result, done.max_attempts) == (["succeeded", VALUES], VALUES, 7)
    assert [(error.exception, error.message) for error in dead.errors] == [
        ("django_jobs.exceptions.Fail", "Not yet.")
    ]
    (ready,) = list_jobs(tenant=7)
    assert (ready.priority, ready.key, ready.kwargs) == (5, "held", {"secret": "hunter2"})
    assert keep.using(unique="once").dispatch("again").id == done.id
    assert keep.using(unique="held", queue="paused").dispatch("again").id == ready.id
    assert [(each.key, each.cron, each.tz) for each in schedules.list()] == [
        ("yearly", "0 9 1 1 *", "Europe/Berlin")
    ]

    failed.retry(dead.id)
    with Worker():
        ledger.wait("kept", label="tick")
        wait_until(lambda: size() == 1)
        assert ledger.count("kept", label="ready") == 0
        resume("paused")
        wait_until(lambda: size() == 0)

    assert counts() == dict.fromkeys(State, 0) | {State.SUCCEEDED: 12, State.CANCELLED: 1}
    ran = {entry["label"]: entry for entry in ledger.read("kept")}
    assert sorted(ran) == ["callback", "joined", "left", "member", "ready", "right", "scheduled", "tick"]
    assert (ran["ready"]["language"], ran["ready"]["tenant"]) == ("de", "7")
    assert (ran["joined"]["parents"], ran["callback"]["parents"]) == (["left", "right"], ["member"])
    # The job that was running had saved its step and its cursor.
    assert ledger.values("step", "label") + ledger.values("item", "label") == ["blocked"] * 3
