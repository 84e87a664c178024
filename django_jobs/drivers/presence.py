"""Which workers are alive, and what operators have asked of them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class StoredWorker(NamedTuple):
    id: str
    details: str  # JSON that the driver never reads
    seen_at: int
    stop_requested: bool


class Presence(Protocol):
    def announce(self, worker: str, details: str, ttl: int) -> None:
        """List a worker for `ttl` more, keeping a request to stop. Workers long expired are dropped."""

    def retire(self, worker: str) -> None: ...

    def workers(self) -> list[StoredWorker]:
        """Those whose `ttl` has not run out, by id."""

    def request_stop(self, workers: Sequence[str]) -> None: ...

    def stop_requested(self, worker: str) -> bool: ...

    def set_paused(self, queue: str, paused: bool) -> None:
        """From the moment this returns, `claim` takes nothing from a paused queue."""

    def paused(self) -> set[str]: ...
