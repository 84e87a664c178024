"""The slot rule, and counters.

A gate admits at most `limit` slots. A *bound* slot goes when its claim is settled, or when it expires if that
is sooner. An unbound one stays until it expires, which makes a sliding window; only a claim that is settled
as blocked gives its unbound slots back, since that job never started.

A blocked outcome parks the job at its gate. It stores the gate's limit, and so does `acquire` by a current
claim, so that a raised limit reaches the jobs that are parked. Whenever a job is parked at a gate or
one of its slots goes, as many parked jobs become ready as there are free slots: by priority, then `run_at`
(which they keep), then id. `promote` does the same once a slot has expired, and for any gate with parked jobs
at least every `REVIEW_INTERVAL`, since a woken job may never come to take its slot.
"""

from typing import Protocol

from django_jobs.drivers.values import Gate, StoredJob

REVIEW_INTERVAL = 2000


class Limits(Protocol):
    def acquire(self, job: StoredJob, gate: Gate, ttl: int | None, bound: bool) -> bool:
        """Take a slot if one is free and the claim is current. True also if this claim already has one."""

    def release(self, job: StoredJob, key: str) -> None:
        """Give up this claim's slot at a gate."""

    def increment(self, key: str, by: int, ttl: int | None) -> int:
        """Add to a counter and return it. `ttl` runs from its creation. A repeat counts again."""

    def counter(self, key: str) -> int:
        """Zero if it is unknown or has expired."""

    def reset(self, key: str) -> None: ...

    def prune(self) -> None:
        """Drop expired counters, where the store does not do that itself."""
