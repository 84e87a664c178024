"""What operators do to jobs."""

from collections.abc import Sequence

from django_jobs.drivers.database import countdown, keys
from django_jobs.drivers.database.schema import in_state
from django_jobs.drivers.database.sql import BATCH, NOW, Row, Sql
from django_jobs.ids import digest
from django_jobs.states import FINAL, UNFINISHED, State


def cancel(db: Sql, ids: Sequence[str]) -> dict[str, State]:
    rows = db.lock_jobs(ids, "state, queue, unique_key, key_until, group_id")
    running = [row[0] for row in rows if row[1] == State.RUNNING]
    idle = [row for row in rows if row[1] in UNFINISHED and row[1] != State.RUNNING]
    now = db.now()
    db.update_jobs(running, cancel_requested=1)
    db.update_jobs([row[0] for row in idle], state="cancelled", finished_at=now, gate_digest=None)
    keys.free(
        db, [(job_id, queue, key) for job_id, _, queue, key, until, _ in idle if key and until != "deleted"]
    )
    countdown.count_down(db, {row[0]: State.CANCELLED for row in idle if row[5]}, now)
    return dict.fromkeys(running, State.RUNNING) | {row[0]: State.CANCELLED for row in idle}


def retry(db: Sql, ids: Sequence[str]) -> dict[str, bool]:
    locked = {row[0]: row for row in db.lock_jobs(ids, "state, queue, unique_key, key_until, group_id")}
    failed = [locked[job_id] for job_id in ids if job_id in locked and locked[job_id][1] == State.FAILED]
    bids = [keys.Bid(row[0], digest(row[2], row[3])) for row in failed if row[4] in ("started", "finished")]
    conflicts = keys.take(db, bids)
    retried = [row for row in failed if row[0] not in conflicts]
    db.update_jobs(
        [row[0] for row in retried], state="ready", run_at=NOW, attempts=0, crashes=0, finished_at=None
    )
    countdown.count_up(db, [row[0] for row in retried if row[5]])
    db.woken.update(row[2] for row in retried)
    return {row[0]: row[0] not in conflicts for row in failed}


def run_now(db: Sql, ids: Sequence[str]) -> list[str]:
    queues = {row[0]: row[2] for row in db.lock_jobs(ids, "state, queue") if row[1] == State.SCHEDULED}
    db.update_jobs(queues, state="ready", run_at=NOW)
    db.woken.update(queues.values())
    return list(queues)


def delete(db: Sql, ids: Sequence[str], state: State | None) -> list[str]:
    rows = [
        row
        for row in db.lock_jobs(ids, "queue, unique_key, parent_count, state, group_id")
        if row[4] in FINAL and state in (None, row[4])
    ]
    if failed := [row[0] for row in rows if row[4] == State.FAILED and row[5]]:
        countdown.forget(db, failed, db.now())
    remove(db, [row[:4] for row in rows])
    return [row[0] for row in rows]


def remove(db: Sql, jobs: Sequence[Row]) -> None:
    """Delete each (id, queue, key, parent_count) with what belongs to it."""
    db.delete_among("job", "id", [job[0] for job in jobs])
    db.delete_among("edge", "child", [job[0] for job in jobs if job[3]])
    keys.free(db, [(job_id, queue, key) for job_id, queue, key, _ in jobs if key])


def prunable(db: Sql, state: State, queue: str, start: int, end: int) -> Sequence[Row]:
    """(id, finished_at) of the next batch that ended between two times, oldest first."""
    source, where = in_state(state)
    alive = ", ".join(f"'{each}'" for each in sorted(UNFINISHED | ({State.FAILED} - {state})))
    return db.rows(
        f"SELECT id{{text}}, finished_at FROM {source} WHERE {where} AND queue = %s"
        " AND finished_at BETWEEN %s AND %s AND (group_id IS NULL OR (SELECT 1 FROM {job} AS sibling"
        f" WHERE sibling.group_id = {{job}}.group_id AND sibling.state IN ({alive}) LIMIT 1) IS NULL)"
        f" ORDER BY finished_at LIMIT {BATCH}",
        [queue, start, end],
    )
