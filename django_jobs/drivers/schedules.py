"""Schedule cursors, stored schedules, and stored configuration."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from django_jobs.drivers.values import NewJob


@dataclass(frozen=True, slots=True)
class StoredSchedule:
    key: str
    revision: str  # random, and new at every write
    cursor: int  # ticks up to here are dealt with
    definition: str | None = None  # JSON that the driver never reads; None for a schedule in code
    next_at: int | None = None  # None keeps it out of `due`
    paused: bool = False
    last_at: int | None = None
    last_job_id: str | None = None


class Schedules(Protocol):
    def get(self, keys: Sequence[str]) -> list[StoredSchedule]:
        """Those that exist, in any order."""

    def all(self) -> list[StoredSchedule]:
        """Every one, in any order."""

    def due(self, limit: int) -> list[StoredSchedule]:
        """Those whose `next_at` has come, earliest first. Its cost does not grow with the others."""

    def swap(self, schedule: StoredSchedule, revision: str | None, jobs: Sequence[NewJob] = ()) -> bool:
        """Store the schedule and enqueue the jobs, together, if the stored revision is `revision`.

        None expects no stored schedule. The jobs have no key and no parents. A repeat finds the new
        revision in place, writes nothing and returns True.
        """

    def remove(self, key: str) -> bool: ...


class Config(Protocol):
    def read(self) -> dict[str, str]: ...

    def write(self, name: str, value: str | None) -> None:
        """None removes it."""
