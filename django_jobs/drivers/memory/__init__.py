"""Jobs in this process's memory: for tests, and the shortest complete reading of the driver contract.

One lock makes every call atomic. Callers get copies, never the stored jobs.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import islice
from typing import Any, Self

from django_jobs.drivers.base import Driver
from django_jobs.drivers.memory import reports
from django_jobs.drivers.memory.lifecycle import Lifecycle, overwrite
from django_jobs.drivers.memory.presence import MemoryPresence
from django_jobs.drivers.memory.schedules import MemoryConfig, MemorySchedules
from django_jobs.drivers.memory.statistics import MemoryStatistics
from django_jobs.drivers.memory.table import Table, now
from django_jobs.drivers.values import FailureGroup, Hold, NewJob, Outcome, Query, QueueSummary, StoredJob
from django_jobs.states import FINAL, UNFINISHED, State

__all__ = ["MemoryDriver"]

BATCH = 1000


class MemoryDriver(Driver):
    shared = False
    supports_countdown = True

    def __init__(self, options: Mapping[str, Any] | None = None) -> None:
        super().__init__(options)
        self._table = Table()
        self._lock = self._table.lock
        self._lifecycle = Lifecycle(self._table)
        self._arrivals_seen = 0
        self.limits = self._lifecycle.limits
        self.presence = MemoryPresence(self._lock)
        self.schedules = MemorySchedules(self._lifecycle)
        self.config = MemoryConfig()
        self.statistics = MemoryStatistics()

    def __str__(self) -> str:
        return "this process's memory"

    def dedicated(self) -> Self:
        # The copy shares the store, and keeps its own place in `wait`.
        return copy(self)

    # Running jobs

    def now(self) -> int:
        return now()

    def enqueue(self, jobs: Sequence[NewJob]) -> dict[str, str]:
        with self._lock:
            return self._lifecycle.enqueue(jobs)

    def claim(
        self, queues: Sequence[str] | None, limit: int, worker: str, token: str, lease: int
    ) -> list[StoredJob]:
        with self._lock:
            paused = self.presence.paused() if self.presence else set()

            def is_served(queue: str) -> bool:
                return queue not in paused and (queues is None or queue in queues)

            claimed: list[StoredJob] = []
            while len(claimed) < limit and (job_id := self._table.ready.take_turn(is_served)):
                job = self._table.jobs[job_id]
                self._lifecycle.start(job, worker, token, lease)
                claimed.append(copy(job))
            return claimed

    def heartbeat(self, workers: Sequence[str], lease: int) -> None:
        with self._lock:
            for job in self._running():
                if job.worker in workers:
                    self._table.leases[job.id] = now() + lease

    def held(self, worker: str) -> list[Hold]:
        with self._lock:
            jobs = [job for job in self._running() if job.worker == worker]
            return [Hold(job.id, job.token or "", bool(job.cancel_requested)) for job in jobs]

    def expired(self, limit: int) -> list[StoredJob]:
        with self._lock:
            return [copy(job) for job in islice(filter(self._has_lapsed, self._running()), limit)]

    def settle(self, outcomes: Sequence[Outcome]) -> dict[str, State]:
        with self._lock:
            states = {}
            for outcome in outcomes:
                job = self._table.claimed(outcome.job)
                if job and (not outcome.only_if_expired or self._has_lapsed(job)):
                    states[job.id] = self._lifecycle.settle(job, outcome)
            return states

    def save(self, job: StoredJob, *, progress: str | None = None, checkpoint: str | None = None) -> bool:
        with self._lock:
            if stored := self._table.claimed(job):
                overwrite(stored, progress=progress, checkpoint=checkpoint)
            return stored is not None

    def release_key(self, job: StoredJob) -> None:
        with self._lock:
            if stored := self._table.claimed(job):
                self._lifecycle.keys.free(stored)

    def promote(self) -> int | None:
        with self._lock:
            moment, table = now(), self._table
            for job_id in table.scheduled.up_to(moment, BATCH):
                table.move(table.jobs[job_id], State.READY)
            next_review = self._lifecycle.limits.review()
            next_due = table.jobs[table.scheduled.first()].run_at if table.scheduled else None
            return min(
                (max(0, at - moment) for at in (next_review, next_due) if at is not None), default=None
            )

    def wait(self, queues: Sequence[str] | None, timeout: float) -> bool:
        def has_news() -> bool:
            latest = self._table.last_arrival
            served = latest if queues is None else queues
            return any(latest.get(queue, 0) > self._arrivals_seen for queue in served)

        with self._lock:
            news = self._lock.wait_for(has_news, timeout)
            self._arrivals_seen = self._table.arrivals
            return news

    def _running(self) -> list[StoredJob]:
        return [self._table.jobs[job_id] for job_id in self._table.leases]

    def _has_lapsed(self, job: StoredJob) -> bool:
        return self._table.leases[job.id] <= now()

    # Looking at jobs

    def get(self, ids: Sequence[str], *, brief: bool = False) -> list[StoredJob]:
        with self._lock:
            return [copy(job) for job in self._table.among(ids, *State)]

    def find(self, query: Query, limit: int, *, offset: int = 0, before: str | None = None) -> list[str]:
        with self._lock:
            jobs = reports.matching(self._table.jobs.values(), query)
            ids = (job.id for job in jobs if before is None or job.id < before)
            return heapq.nlargest(offset + limit, ids)[offset:]

    def count(self, query: Query, cap: int | None = None) -> int:
        with self._lock:
            return sum(1 for _ in islice(reports.matching(self._table.jobs.values(), query), cap))

    def queues(self, caps: Mapping[State, int]) -> list[QueueSummary]:
        with self._lock:
            return reports.queues(self._table.jobs.values(), caps)

    def failure_groups(self, limit: int) -> list[FailureGroup]:
        with self._lock:
            return reports.failure_groups(self._table.jobs.values())[:limit]

    def parents(self, ids: Sequence[str], start: int, limit: int) -> dict[str, list[str]]:
        with self._lock:
            parents = self._lifecycle.countdown.parents
            slices = {job_id: parents.get(job_id, ())[start : start + limit] for job_id in ids}
            return {job_id: list(found) for job_id, found in slices.items() if found}

    def group_counts(self, group_id: str) -> dict[State, int]:
        with self._lock:
            jobs = reports.matching(self._table.jobs.values(), Query(group_id=group_id))
            return dict(Counter(State(job.state) for job in jobs if job.trigger is None))

    # Operating

    def cancel(self, ids: Sequence[str]) -> dict[str, State]:
        with self._lock:
            jobs = self._table.among(ids, *UNFINISHED)
            for job in jobs:
                if job.state == State.RUNNING:
                    job.cancel_requested = 1
            self._lifecycle.end([job for job in jobs if job.state != State.RUNNING], State.CANCELLED)
            return {job.id: State(job.state) for job in jobs}

    def retry(self, ids: Sequence[str]) -> dict[str, bool]:
        with self._lock:
            return {job.id: self._lifecycle.retry(job) for job in self._table.among(ids, State.FAILED)}

    def run_now(self, ids: Sequence[str]) -> list[str]:
        with self._lock:
            jobs = self._table.among(ids, State.SCHEDULED)
            for job in jobs:
                self._table.move(job, State.READY, run_at=now())
            return [job.id for job in jobs]

    def delete(self, ids: Sequence[str], state: State | None = None) -> list[str]:
        with self._lock:
            jobs = [job for job in self._table.among(ids, *FINAL) if state in (None, job.state)]
            for job in jobs:
                self._lifecycle.delete(job)
            return [job.id for job in jobs]

    def prune(self, state: State, age: int) -> Iterator[int]:
        with self._lock:
            self._lifecycle.keys.drop_expired()
        while deleted := self._prune_batch(state, age):
            yield deleted

    def _prune_batch(self, state: State, age: int) -> int:
        with self._lock:
            jobs = reports.prunable(self._table.jobs.values(), state, age)
            return len(self.delete([job.id for job in islice(jobs, BATCH)]))
