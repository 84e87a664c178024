"""Totals per queue and minute."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from django_jobs.drivers.memory.table import now
from django_jobs.drivers.statistics import KEPT, Sample


class MemoryStatistics:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._totals: dict[tuple[int, str], Sample] = {}

    def add(self, samples: Sequence[Sample]) -> None:
        with self._lock:
            for sample in samples:
                key = (sample.minute, sample.queue)
                total = self._totals.setdefault(key, Sample(*key))
                total.succeeded += sample.succeeded
                total.failed += sample.failed
                total.retried += sample.retried
                total.waited += sample.waited

    def since(self, minute: int) -> list[Sample]:
        with self._lock:
            return [replace(total) for _, total in sorted(self._totals.items()) if total.minute >= minute]

    def prune(self) -> None:
        with self._lock:
            cutoff = now() - KEPT
            self._totals = {key: total for key, total in self._totals.items() if total.minute >= cutoff}
