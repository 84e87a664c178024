"""Work that every worker does on a timer, busy or idle: schedules, pruning and warnings."""

import time
from collections.abc import Iterator

from django_jobs import clock, events
from django_jobs.connections import Connection
from django_jobs.drivers import Driver
from django_jobs.scheduler import Scheduler
from django_jobs.states import State

_PRUNE_EVERY = (1, 60)
_WARN_EVERY = 600


class Housekeeping:
    def __init__(self, connection: Connection, driver: Driver) -> None:
        self._settings = connection.settings
        self._driver = driver
        self._scheduler = Scheduler(connection, driver)
        self._batches: Iterator[int] | None = None
        self._tick_at = self._prune_at = self._warn_at = 0.0
        self._warnings: set[str] = set()

    def step(self) -> float:
        """Do a bounded amount of what is due. Return how long to wait before the next step."""
        now = time.monotonic()
        if now >= self._tick_at and not self._scheduler.tick():
            self._tick_at = now + min(self._settings.poll_interval, 1)
        if now >= self._warn_at:
            self._warn_at = now + _WARN_EVERY
            self.warn()
        if self._batches is None and now >= self._prune_at:
            self._batches, self._prune_at = self._prune(), now + self._prune_interval()
        if self._batches is not None:
            batches, self._batches = self._batches, None  # one that has raised is finished
            if next(batches, None) is not None:
                self._batches = batches
                # As long again as it took, so that the jobs get their turn at the store.
                return min(time.monotonic() - now, 1)
        return self._tick_at - time.monotonic()

    def fire_schedules(self) -> None:
        while self._scheduler.tick():
            pass

    def prune_all(self) -> None:
        for _ in self._prune():
            pass

    def warn(self) -> None:
        current = self._driver.warnings()
        for warning in current:
            if warning not in self._warnings:
                events.logger.warning("%s", warning)
        self._warnings = set(current)

    def _prune(self) -> Iterator[int]:
        succeeded, failed = self._settings.keep_succeeded, self._settings.keep_failed
        for state, age in {
            State.SUCCEEDED: succeeded,
            State.CANCELLED: succeeded,
            State.FAILED: failed,
        }.items():
            if age is not None:
                yield from self._driver.prune(state, clock.millis(age))
        for part in (self._driver.limits, self._driver.statistics):
            if part:
                part.prune()

    def _prune_interval(self) -> float:
        least, most = _PRUNE_EVERY
        ages = [age for age in (self._settings.keep_succeeded, self._settings.keep_failed) if age is not None]
        return max(least, min([most, *ages]))
