"""Questions about many jobs. Each reads them all, which a store on disk would use indexes to avoid."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict

from django_jobs.drivers.memory.table import now
from django_jobs.drivers.values import FailureGroup, Query, QueueSummary, StoredJob
from django_jobs.states import UNFINISHED, State


def matching(jobs: Collection[StoredJob], query: Query) -> Iterator[StoredJob]:
    wanted = {field: value for field, value in asdict(query).items() if value is not None}
    for job in jobs:
        if all((getattr(job, field) or "") == value for field, value in wanted.items()):
            yield job


def capped(count: int, cap: int | None) -> int:
    return count if cap is None else min(count, cap)


def queues(jobs: Collection[StoredJob], caps: Mapping[State, int]) -> list[QueueSummary]:
    moment = now()
    counts: defaultdict[str, Counter[State]] = defaultdict(Counter)
    oldest: dict[str, int] = {}
    for job in jobs:
        counts[job.queue][State(job.state)] += 1
        if job.state == State.READY or (job.state == State.SCHEDULED and job.run_at <= moment):
            oldest[job.queue] = min(job.run_at, oldest.get(job.queue, job.run_at))
    return [
        QueueSummary(
            name, {state: capped(n, caps.get(state)) for state, n in counts[name].items()}, oldest.get(name)
        )
        for name in sorted(counts)
    ]


def failure_groups(jobs: Collection[StoredJob]) -> list[FailureGroup]:
    times: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for job in matching(jobs, Query(state=State.FAILED)):
        times[job.name, job.exception or ""].append(job.finished_at or 0)
    groups = [FailureGroup(*cause, len(ends), min(ends), max(ends)) for cause, ends in times.items()]
    return sorted(groups, key=lambda group: group.last_at, reverse=True)


def prunable(jobs: Collection[StoredJob], state: State, age: int) -> Iterator[StoredJob]:
    cutoff = now() - age
    sparing = UNFINISHED if state == State.FAILED else UNFINISHED | {State.FAILED}
    spared_groups = {job.group_id for job in jobs if job.group_id and job.state in sparing}
    for job in jobs:
        old = job.finished_at is not None and job.finished_at <= cutoff
        if job.state == state and old and job.group_id not in spared_groups:
            yield job
