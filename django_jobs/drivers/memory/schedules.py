"""Schedules and stored configuration."""

from collections.abc import Sequence

from django_jobs.drivers.memory.lifecycle import Lifecycle
from django_jobs.drivers.memory.lines import Line
from django_jobs.drivers.memory.table import now
from django_jobs.drivers.schedules import StoredSchedule
from django_jobs.drivers.values import NewJob


class MemorySchedules:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._lock = lifecycle.table.lock
        self._schedules: dict[str, StoredSchedule] = {}
        self._upcoming = Line()

    def get(self, keys: Sequence[str]) -> list[StoredSchedule]:
        with self._lock:
            return [self._schedules[key] for key in self._schedules.keys() & keys]

    def all(self) -> list[StoredSchedule]:
        with self._lock:
            return list(self._schedules.values())

    def due(self, limit: int) -> list[StoredSchedule]:
        with self._lock:
            return [self._schedules[key] for key in self._upcoming.up_to(now(), limit)]

    def swap(self, schedule: StoredSchedule, revision: str | None, jobs: Sequence[NewJob] = ()) -> bool:
        with self._lock:
            stored = self._schedules.get(schedule.key)
            stored_revision = stored.revision if stored else None
            if stored_revision != revision:
                return stored_revision == schedule.revision
            self.remove(schedule.key)
            self._schedules[schedule.key] = schedule
            if schedule.next_at is not None:
                self._upcoming.add(schedule.key, schedule.next_at)
            self._lifecycle.enqueue(jobs)
            return True

    def remove(self, key: str) -> bool:
        with self._lock:
            schedule = self._schedules.pop(key, None)
            if schedule and schedule.next_at is not None:
                self._upcoming.remove(key)
            return schedule is not None


class MemoryConfig:
    def __init__(self) -> None:
        self._values: dict[str, str] = {}

    def read(self) -> dict[str, str]:
        return self._values.copy()

    def write(self, name: str, value: str | None) -> None:
        if value is None:
            self._values.pop(name, None)
        else:
            self._values[name] = value
