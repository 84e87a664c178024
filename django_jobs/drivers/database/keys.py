"""The key rule."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from django_jobs.drivers.database.schema import CURRENT_TOKEN
from django_jobs.drivers.database.sql import Row, Sql, batches, marks
from django_jobs.drivers.values import NewJob, StoredJob
from django_jobs.ids import digest


class Bid(NamedTuple):
    job_id: str
    digest: str
    ttl: int | None = None


def take_for_new(db: Sql, jobs: Sequence[NewJob]) -> dict[str, str]:
    """Take the jobs' keys, and return the holder of each that was taken already."""
    stored: set[str] = set()
    for batch in batches(job.id for job in jobs):
        among, params = db.among("id", batch)
        stored.update(db.column(f"SELECT id{{text}} FROM {{job}} WHERE {among}", params))
    jobs = [job for job in jobs if job.id not in stored]
    bids = [Bid(job.id, digest(job.queue, job.key or ""), job.key_ttl) for job in jobs]

    # A plain duplicate locks nothing, so the caller's transaction cannot hold up the end of its twin. One
    # that is unique until started does lock: its twin must not start before the caller's change commits.
    holders = _holders(db, {bid.digest for bid in bids})
    plain = {
        bid.job_id: holders[bid.digest]
        for job, bid in zip(jobs, bids, strict=True)
        if bid.digest in holders and job.key_until != "started"
    }
    lost = plain | take(db, [bid for bid in bids if bid.job_id not in plain])
    return {job_id: holder for job_id, holder in lost.items() if holder != job_id}


def take(db: Sql, bids: Sequence[Bid]) -> dict[str, str]:
    """Give each key to its first bid unless it is held, and return the holder for each bid that lost."""
    if not bids:
        return {}
    now = db.now()
    first = {bid.digest: bid for bid in reversed(bids)}
    rows = [
        (key, bid.job_id, None if bid.ttl is None else now + bid.ttl) for key, bid in sorted(first.items())
    ]
    columns = ["digest", "job_id", "expires_at"]
    # Row counts do not show who won on MySQL, so lock each key and read it back.
    db.insert("key", columns, rows, on_conflict={"job_id": "{old}"})
    holders = _lock_holders(db, first, bidders={bid.job_id for bid in first.values()})
    lapsed = [row for row in rows if row[0] not in holders]
    db.insert("key", columns, lapsed, on_conflict={"job_id": "{new}", "expires_at": "{new}"})
    holders.update((row[0], row[1]) for row in lapsed)
    return {bid.job_id: holders[bid.digest] for bid in bids if holders[bid.digest] != bid.job_id}


def free(db: Sql, jobs: Iterable[tuple[str, str, str]]) -> None:
    """Free the key of each (id, queue, key) that holds it. One with an expiry stays until then."""
    for row in sorted((digest(queue, key), job_id) for job_id, queue, key in jobs):
        db.execute("DELETE FROM {key} WHERE digest = %s AND job_id = %s AND expires_at IS NULL", row)


def release(db: Sql, job: StoredJob) -> None:
    if job.key is not None and job.token and (job.id, job.token) in db.lock_jobs([job.id], CURRENT_TOKEN):
        free(db, [(job.id, job.queue, job.key)])


def _holders(db: Sql, digests: Iterable[str]) -> dict[str, str]:
    """The live holder of each key, without a lock."""
    return {key: holder for key, holder, is_live in _look(db, digests) if is_live}


def _lock_holders(db: Sql, digests: Iterable[str], bidders: set[str]) -> dict[str, str]:
    """Likewise, for keys that we have locked. Only a locking read sees past the caller's snapshot."""
    holders: dict[str, str] = {}
    for batch in batches(digests):
        statement = f"SELECT digest, job_id{{text}} FROM {{key}} WHERE digest IN ({marks(batch)}) {{lock}}"
        holders.update((key, holder) for key, holder in db.rows(statement, batch))
    for key, holder, is_live in _look(db, [key for key in holders if holders[key] not in bidders]):
        if not is_live and holders[key] == holder:
            del holders[key]
    return holders


def _look(db: Sql, digests: Iterable[str]) -> Iterator[Row]:
    """(digest, holder, is_live). A job that was deleted behind our back holds nothing."""
    for batch in batches(digests):
        yield from db.rows(
            "SELECT k.digest, k.job_id{text}, CASE WHEN k.expires_at IS NOT NULL THEN k.expires_at > {now}"
            " ELSE EXISTS (SELECT 1 FROM {job} j WHERE j.id = k.job_id) END"
            f" FROM {{key}} k WHERE k.digest IN ({marks(batch)})",
            batch,
        )
