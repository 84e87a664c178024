import asyncio
import threading

from django_jobs import Worker, counts
from tests.support import wait_until

PATIENCE = 30


def finish(*handles, concurrency=2):
    """Run an embedded worker until these jobs have ended, and return their records."""
    with Worker(concurrency=concurrency):
        return [handle.wait(PATIENCE) for handle in handles]


def outcome(handle):
    return finish(handle)[0]


def result(handle):
    record = outcome(handle)
    assert record.state == "succeeded", [error.traceback for error in record.errors]
    return record.result


def until(handle, state, **fields):
    """The job's record, once it is in this state and has these values."""

    def look():
        record = handle.get()
        wanted = {"state": state, **fields}
        return all(getattr(record, name) == value for name, value in wanted.items()) and record

    return wait_until(look, PATIENCE, f"a job that is {state} {fields}")


def until_counts(**wanted):
    wait_until(lambda: wanted.items() <= counts().items(), PATIENCE, f"counts of {wanted}")


def messages(record):
    return [error.message for error in record.errors]


class Door(threading.Event):
    """Holds a job until the test opens it."""

    def pass_through(self):
        assert self.wait(PATIENCE)

    async def apass_through(self):
        while not self.is_set():
            await asyncio.sleep(0.005)
