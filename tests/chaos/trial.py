"""One chaos run on one store: load, faults, calm, verdict."""

import math
import random
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress

from django_jobs import schedules, size
from django_jobs.connections import get_connection
from django_jobs.drivers import Query
from django_jobs.exceptions import StoreError
from django_jobs.operations import matching
from django_jobs.records import load, readable_payload, stored_errors
from tests.chaos import cues, jobs, plan, report
from tests.chaos.evidence import TICK_EVERY, Evidence, Job, read_ledger
from tests.chaos.faults import Fault, Faults
from tests.chaos.stage import PATIENCE, Stage
from tests.support import ledger, wait_until
from tests.support.processes import Process

SECONDS_A_FAULT = 1.2
# Slower than this, a run is called stuck.
_LEAST_JOBS_A_SECOND = 50
_EXTRA_PAUSES = 5


def run(stage: Stage, options: Namespace) -> bool:
    began = time.monotonic()
    faults = Faults(stage)
    stage.add_workers(1, 1, 2)
    schedules.upsert("tick", jobs.plain.prepare("tick"), every=TICK_EVERY, catch_up="all")
    with ExitStack() as cleanup:
        # In atomic mode the job is written inside the caller's transaction, which Redis cannot do.
        modes = ["on_commit", "on_commit" if stage.store.name == "redis" else "atomic"]
        producers = [
            _start_producer(stage, options, *each, cleanup) for each in zip("ab", modes, strict=True)
        ]
        wait_until(ledger.current().path.exists, PATIENCE, "the first job")
        _inject(stage, faults, options)
        cues.give("calm")
        allowed = PATIENCE + options.jobs / _LEAST_JOBS_A_SECOND
        _tend(stage, lambda: not any(each.running for each in producers), allowed, "the producers to end")
        for producer in producers:
            assert producer.returncode == 0, f"A producer failed:\n{producer.output[-3000:]}"
    _tend(stage, _remove_schedule, PATIENCE, "the schedule to be removed")
    _drain(stage)
    # Before the workers stop, since stopping would hand back what they had stranded.
    stored = _read_store()
    entries = read_ledger(ledger.current().path)
    evidence = Evidence(entries, stored, stage.store.name, stage.lease)
    return report.judge(
        evidence, f"{stage.store.name}: seed {options.seed}, {time.monotonic() - began:.0f} s"
    )


def _start_producer(stage: Stage, options: Namespace, name: str, mode: str, cleanup: ExitStack) -> Process:
    stage.store.configure(here=False, DISPATCH=mode)
    environment = stage.store.environment()
    stage.store.configure(here=False, DISPATCH="on_commit")
    arguments = (name, options.seed, math.ceil(options.jobs / 2), options.faults * SECONDS_A_FAULT)
    command = [sys.executable, "-m", "tests.chaos.producer", *map(str, arguments)]
    producer = Process(command, environment, stage.folder / f"producer-{name}.log")
    cleanup.callback(producer.close)
    return producer


def _inject(stage: Stage, faults: Faults, options: Namespace) -> None:
    """Start faults on a timer, whether or not the earlier ones are over."""
    generator = random.Random(options.seed)
    deck = plan.dealt(faults.deck, generator)
    started: list[Future[None]] = []

    def start(fault: Fault) -> None:
        started.append(threads.submit(fault, random.Random(generator.random())))

    def finish(at_most: int) -> None:
        _tend(stage, lambda: sum(not each.done() for each in started) <= at_most, 5 * PATIENCE, "the faults")
        for each in started:
            if each.done():
                each.result()

    with ThreadPoolExecutor(len(faults.deck)) as threads:
        for _ in range(options.faults):
            time.sleep(generator.uniform(0, 2 * SECONDS_A_FAULT))
            finish(at_most=len(faults.deck) - 1)
            start(next(deck))
        finish(at_most=0)
        for _ in range(_EXTRA_PAUSES):
            if not faults.has_made_a_claim_stale:
                start(faults.pause)
                finish(at_most=0)


def _tend(stage: Stage, condition: Callable[[], object], seconds: float, what: str) -> None:
    def look() -> object:
        stage.revive_workers()
        return condition()

    wait_until(look, seconds, what)


def _remove_schedule() -> bool:
    with suppress(StoreError):
        schedules.remove("tick")
        return True
    return False


def _drain(stage: Stage) -> None:
    """Return when every job has ended, or none has for a long time."""
    least, deadline = math.inf, time.monotonic() + PATIENCE
    while least and time.monotonic() < deadline:
        stage.revive_workers()
        with suppress(StoreError):
            if (left := size()) < least:
                least, deadline = left, time.monotonic() + PATIENCE + stage.lease
        time.sleep(0.5)


def _read_store() -> list[Job]:
    connection, found = get_connection(), []
    for page in matching(connection, Query()):
        for job in connection.driver.get(page):
            payload = readable_payload(job)
            facts = (job.state, job.attempts, job.crashes, job.token, load(job.result, str))
            errors = [f"{error['exception']}: {error['message']}" for error in stored_errors(job)]
            found.append(Job(job.id, payload["args"][0], *facts, payload.get("scheduled_for"), errors))
    return found
