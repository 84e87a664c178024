"""What happens to a job while it runs."""

from collections.abc import Sequence

from django_jobs.drivers.database.schema import CURRENT_TOKEN, JOB_COLUMNS, read_jobs
from django_jobs.drivers.database.sql import Expression, Sql
from django_jobs.drivers.values import Hold, StoredJob

# In index order, because PostgreSQL marks dead entries to be skipped only in a plain index scan.
_RUNNING = "FROM {job_pending} WHERE state = 'running'"
_INDEX_ORDER = "ORDER BY queue, run_at"


def held(db: Sql, worker: str) -> list[Hold]:
    rows = db.rows(
        f"SELECT id{{text}}, token, cancel_requested {_RUNNING} AND worker = %s {_INDEX_ORDER}", [worker]
    )
    return [Hold(job_id, token, bool(cancel)) for job_id, token, cancel in rows]


def heartbeat(db: Sql, workers: Sequence[str], lease: int) -> None:
    tokens = {hold.id: hold.token for worker in workers for hold in held(db, worker)}
    if tokens:
        with db.transaction():
            # A locked row is being settled; waiting for it would only risk a deadlock.
            rows = db.lock_jobs(tokens, CURRENT_TOKEN, skip_locked=True)
            current = [job_id for job_id, token in rows if token == tokens[job_id]]
            db.update_jobs(current, lease_until=Expression(f"{{now}} + {lease:d}"))


def expired(db: Sql, limit: int) -> list[StoredJob]:
    return read_jobs(
        db.rows(
            f"SELECT {JOB_COLUMNS} {_RUNNING} AND lease_until <= {{now}} {_INDEX_ORDER} LIMIT %s", [limit]
        )
    )


def save(db: Sql, job: StoredJob, progress: str | None, checkpoint: str | None) -> bool:
    return bool(
        db.execute(
            "UPDATE {job} SET progress = coalesce(%s, progress), checkpoint = coalesce(%s, checkpoint)"
            f" WHERE id = %s AND {CURRENT_TOKEN} = %s",
            [progress, checkpoint, job.id, job.token],
        )
    )
