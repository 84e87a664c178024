"""Live workers and paused queues."""

import threading
from collections.abc import Sequence

from django_jobs.drivers.memory.table import now
from django_jobs.drivers.presence import StoredWorker

# A worker that returns from an outage within this time still finds a request to stop.
KEPT_AFTER_EXPIRY = 3_600_000


class MemoryPresence:
    def __init__(self, lock: threading.Condition) -> None:
        self._lock = lock
        self._workers: dict[str, StoredWorker] = {}
        self._expires_at: dict[str, int] = {}
        self._paused: set[str] = set()

    def announce(self, worker: str, details: str, ttl: int) -> None:
        with self._lock:
            moment = now()
            self._workers[worker] = StoredWorker(worker, details, moment, self.stop_requested(worker))
            self._expires_at[worker] = moment + ttl
            for other, expires_at in list(self._expires_at.items()):
                if expires_at + KEPT_AFTER_EXPIRY <= moment:
                    self.retire(other)

    def retire(self, worker: str) -> None:
        with self._lock:
            self._workers.pop(worker, None)
            self._expires_at.pop(worker, None)

    def workers(self) -> list[StoredWorker]:
        with self._lock:
            return sorted(worker for worker in self._workers.values() if self._expires_at[worker.id] > now())

    def request_stop(self, workers: Sequence[str]) -> None:
        with self._lock:
            for worker in self._workers.keys() & workers:
                self._workers[worker] = self._workers[worker]._replace(stop_requested=True)

    def stop_requested(self, worker: str) -> bool:
        with self._lock:
            return worker in self._workers and self._workers[worker].stop_requested

    def set_paused(self, queue: str, paused: bool) -> None:
        with self._lock:
            if paused:
                self._paused.add(queue)
            else:
                self._paused.discard(queue)

    def paused(self) -> set[str]:
        with self._lock:
            return set(self._paused)
