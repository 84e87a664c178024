"""The key rule. Callers hold the table's lock."""

from typing import NamedTuple

from django_jobs.drivers.memory.table import now
from django_jobs.drivers.values import StoredJob

# The other kinds outlast the job's end.
FREED_AT_END = ("started", "finished")


class Holder(NamedTuple):
    id: str
    expires_at: int | None

    def has_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= now()


class Keys:
    def __init__(self) -> None:
        self._holders: dict[tuple[str, str | None], Holder] = {}

    def take(self, job: StoredJob, ttl: int | None = None) -> str | None:
        """Take the job's key, if it has one, or else return the id of its holder."""
        if job.key is None:
            return None
        holder = self._holders.get((job.queue, job.key))
        if holder and not holder.has_expired():
            return holder.id
        self._holders[job.queue, job.key] = Holder(job.id, None if ttl is None else now() + ttl)
        return None

    def free(self, job: StoredJob) -> None:
        holder = self._holders.get((job.queue, job.key))
        if holder and holder.id == job.id and holder.expires_at is None:
            del self._holders[job.queue, job.key]

    def drop_expired(self) -> None:
        self._holders = {key: holder for key, holder in self._holders.items() if not holder.has_expired()}
