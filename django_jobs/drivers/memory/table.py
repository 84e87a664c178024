"""The jobs themselves, filed by state. Callers hold `lock`."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable

from django_jobs import clock
from django_jobs.drivers.memory.lines import Line, ReadyJobs
from django_jobs.drivers.values import StoredJob
from django_jobs.states import State


def now() -> int:
    return time.time_ns() // 1_000_000 + clock.offset


class Table:
    def __init__(self) -> None:
        self.lock = threading.Condition()
        self.jobs: dict[str, StoredJob] = {}
        self.ready = ReadyJobs()
        self.scheduled = Line()
        self.parked: defaultdict[str | None, Line] = defaultdict(Line)  # by gate
        self.leases: dict[str, int] = {}  # when each running job's lease lapses
        self.arrivals = 0  # how often a job has become ready or scheduled
        self.last_arrival: dict[str, int] = {}  # by queue

    def claimed(self, claim: StoredJob) -> StoredJob | None:
        """The fence: the stored job, if it is still running under this claim's token."""
        job = self.jobs.get(claim.id)
        return job if job and job.state == State.RUNNING and job.token == claim.token else None

    def among(self, ids: Iterable[str], *states: State) -> list[StoredJob]:
        return [job for job_id in ids if (job := self.jobs.get(job_id)) and job.state in states]

    def add(self, job: StoredJob) -> None:
        self.jobs[job.id] = job
        self._file(job)

    def move(self, job: StoredJob, state: State, *, run_at: int | None = None) -> None:
        self._unfile(job)
        job.state = state
        if run_at is not None:
            job.run_at = run_at
        self._file(job)

    def _file(self, job: StoredJob) -> None:
        match job.state:
            case State.READY:
                self.ready.add(job)
                self._announce(job.queue)
            case State.SCHEDULED:
                self.scheduled.add(job.id, job.run_at)
                self._announce(job.queue)
            case State.BLOCKED:
                self.parked[job.gate].add(job.id, -job.priority, job.run_at)

    def _unfile(self, job: StoredJob) -> None:
        match job.state:
            case State.READY:
                self.ready.remove(job)
            case State.SCHEDULED:
                self.scheduled.remove(job.id)
            case State.BLOCKED:
                self.parked[job.gate].remove(job.id)
                if not self.parked[job.gate]:
                    del self.parked[job.gate]
            case State.RUNNING:
                del self.leases[job.id]

    def _announce(self, queue: str) -> None:
        self.arrivals += 1
        self.last_arrival[queue] = self.arrivals
        self.lock.notify_all()
