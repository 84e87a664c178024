"""The jobs of a run. Each takes a tag that names it in the plan, and returns its claim's token."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from django.dispatch import receiver

from django_jobs import Fail, Unique, current_job, job, signals
from django_jobs.exceptions import JobStopped, StoreError
from django_jobs.middleware import ConcurrencyLimit, RateLimit, WithoutOverlapping
from tests.chaos import cues
from tests.chaos.evidence import AT_ONCE, ITEMS, RATE, RATE_WINDOW, STEPS
from tests.support.ledger import record

SUPERVISOR = os.getppid()
# Long enough for iterate() to save its cursor after every item.
ITEM_SECONDS = 0.03

active_tenant: ContextVar[str | None] = ContextVar("active_tenant", default=None)


class Tenant:
    async_safe = True

    def capture(self) -> str | None:
        return active_tenant.get()

    @contextmanager
    def restore(self, value: str | None) -> Iterator[None]:
        token = active_tenant.set(value)
        try:
            yield
        finally:
            active_tenant.reset(token)


@receiver(signals.worker_started)
def note_start(**kwargs: Any) -> None:
    cues.current().record("working", worker=SUPERVISOR)


@receiver(signals.job_succeeded)
def note_success(job: Any, **kwargs: Any) -> None:
    record("confirmed", id=job.id, token=job.result)


def note(event: str, **fields: Any) -> None:
    claim = current_job()._run.job
    record(event, id=claim.id, token=claim.token, **fields)


@contextmanager
def tracked(tag: str, **fields: Any) -> Iterator[str]:
    run = current_job()._run
    # Before its middleware, so any slot that it has was taken after this.
    entered = time.time() - (time.monotonic() - run.started_at)
    claim = {"attempt": run.job.attempts, "crashes": run.job.crashes, "entered": entered}
    note("start", tag=tag, worker=SUPERVISOR, tenant=active_tenant.get(), **claim, **fields)
    try:
        yield run.job.token
    except BaseException as error:
        note("end", raised=type(error).__name__)
        raise
    note("end", raised=None)


@job
def plain(tag: str, seconds: float = 0) -> str:
    with tracked(tag) as token:
        if seconds:
            time.sleep(seconds)
        return token


@job(queue="async")
async def awaiting(tag: str, seconds: float = 0) -> str:
    with tracked(tag) as token:
        await asyncio.sleep(seconds)
        return token


@job(max_attempts=2, backoff=0.1)
def flaky(tag: str) -> str:
    with tracked(tag) as token:
        if current_job().attempt == 1:
            raise ConnectionError("As planned.")
        return token


@job
def doomed(tag: str) -> str:
    with tracked(tag):
        raise Fail("As planned.")


@job(middleware=[RateLimit(RATE, per=RATE_WINDOW, key="{key}")])
def rated(tag: str, key: str) -> str:
    with tracked(tag, rate=key) as token:
        return token


@job(queue="async", middleware=[ConcurrencyLimit(AT_ONCE, key="{key}")])
async def limited(tag: str, key: str) -> str:
    with tracked(tag, gate=key, limit=AT_ONCE) as token:
        await asyncio.sleep(0.08)
        return token


@job(middleware=[WithoutOverlapping(key="{key}")])
def exclusive(tag: str, key: str) -> str:
    with tracked(tag, gate=key, limit=1) as token:
        time.sleep(0.04)
        return token


@job
def follower(tag: str) -> str:
    with tracked(tag) as token:
        note("read", results=[parent.result for parent in current_job().parents])
        time.sleep(0.02)
        return token


@job
def spawner(tag: str, child: str) -> str:
    with tracked(tag) as token:
        while True:
            with suppress(StoreError):
                plain.using(unique=Unique(child, until="deleted")).dispatch(child)
                return token
            time.sleep(0.2)


@job
def stepping(tag: str) -> str:
    def work(name: str) -> str:
        time.sleep(0.1)
        note("step", name=name)
        return token

    with tracked(tag) as token:
        for name in STEPS:
            note("stepped", name=name, value=current_job().step(name, partial(work, name)))
        return token


@job
def looping(tag: str) -> str:
    with tracked(tag) as token:
        for item in current_job().iterate(ITEMS):
            note("item", item=item)
            time.sleep(ITEM_SECONDS)
        return token


@job(queue="async")
async def looping_async(tag: str) -> str:
    with tracked(tag) as token:
        async for item in current_job().iterate(ITEMS):
            note("item", item=item)
            await asyncio.sleep(ITEM_SECONDS)
        return token


@job(priority=100)
def witness(tag: str) -> str:
    """Runs until its cue, then saves a step and returns, whether or not its claim is still good."""

    def wait() -> str:
        name = tag.partition("/")[0]
        cues.current().record("witness", name=name, token=token, worker=SUPERVISOR)
        while not (cues.is_given(name) or cues.is_given(f"{name}.{token}")):
            time.sleep(0.05)
        note("step", name="wait")
        return token

    with tracked(tag) as token, suppress(JobStopped):
        note("stepped", name="wait", value=current_job().step("wait", wait))
    return token
