"""Looking at jobs."""

from collections.abc import Sequence

from django_jobs.drivers.database.schema import BRIEF_COLUMNS, JOB_COLUMNS, in_state, read_jobs
from django_jobs.drivers.database.sql import Sql, batches
from django_jobs.drivers.values import FailureGroup, Query, QueueSummary, StoredJob
from django_jobs.ids import digest, lane_of
from django_jobs.states import State

_NO_LIMIT = 2**31 - 1
_QUICK_TO_SORT = 100_000


def get(db: Sql, ids: Sequence[str], brief: bool) -> list[StoredJob]:
    found: dict[str, StoredJob] = {}
    for batch in batches(ids):
        among, params = db.among("id", batch)
        rows = db.rows(f"SELECT {BRIEF_COLUMNS if brief else JOB_COLUMNS} FROM {{job}} WHERE {among}", params)
        found.update((job.id, job) for job in read_jobs(rows))
    return [found[job_id] for job_id in ids if job_id in found]


def find(db: Sql, query: Query, limit: int, offset: int, before: str | None) -> list[str]:
    where, params = _where(query)
    if before is not None:
        where, params = f"{where} AND id < %s", [*params, before]
    source = f"{{job}} WHERE {where}"
    # The planner would walk the primary key, past every job that is newer than the first match.
    if before is None and (index := _short_index(db, query)):
        source = f"(SELECT id FROM {index} WHERE {where} LIMIT {_NO_LIMIT}) AS matches"
    return db.column(
        f"SELECT id{{text}} FROM {source} ORDER BY id DESC LIMIT %s OFFSET %s", [*params, limit, offset]
    )


def count(db: Sql, query: Query, cap: int | None) -> int:
    where, params = _where(query)
    return int(db.value(f"SELECT {_count('{job}', where, cap)}", params))


def queue_names(db: Sql, state: State) -> list[str]:
    source, where = in_state(state)
    return db.descend(source, "queue", where, [], None, _NO_LIMIT)


def earliest_scheduled(db: Sql) -> dict[str, int]:
    first = (
        "SELECT queue, run_at FROM {job_pending} WHERE state = 'scheduled' AND queue = %s"
        " ORDER BY run_at LIMIT 1"
    )
    return {
        row[0]: row[1] for row in db.union((first, [queue]) for queue in queue_names(db, State.SCHEDULED))
    }


def queues(db: Sql, cap: int | None) -> list[QueueSummary]:
    # Or a job that changes state between two statements would be counted twice, or not at all.
    with db.snapshot():
        return _summaries(db, cap)


def _summaries(db: Sql, cap: int | None) -> list[QueueSummary]:
    pairs = [(queue, state) for state in State for queue in queue_names(db, state)]
    selects = []
    for number, (queue, state) in enumerate(pairs):
        source, where = in_state(state)
        selects.append((f"SELECT {number}, {_count(source, f'{where} AND queue = %s', cap)}", [queue]))
    counts: dict[str, dict[State, int]] = {}
    for number, total in db.union(selects):
        if total:
            queue, state = pairs[number]
            counts.setdefault(queue, {})[state] = total

    now = db.now()
    due = {queue: run_at for queue, run_at in earliest_scheduled(db).items() if run_at <= now}
    for queue in (queue for queue in counts if State.READY in counts[queue]):
        if (oldest := _oldest_ready(db, queue)) is not None:
            due[queue] = min(oldest, due.get(queue, oldest))
    return [QueueSummary(queue, counts[queue], due.get(queue)) for queue in sorted(counts)]


def failure_groups(db: Sql, limit: int) -> list[FailureGroup]:
    rows = db.rows(
        "SELECT name, coalesce(exception, ''), count(*), min(finished_at), max(finished_at)"
        " FROM {job_finished} WHERE state = 'failed' GROUP BY 1, 2 ORDER BY 5 DESC LIMIT %s",
        [limit],
    )
    return [FailureGroup(*row) for row in rows]


def parents(db: Sql, ids: Sequence[str], start: int, limit: int) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for batch in batches(ids):
        among, params = db.among("child", batch)
        for child, parent in db.rows(
            f"SELECT child{{text}}, parent{{text}} FROM {{edge}} WHERE {among}"
            " AND ordinal >= %s AND ordinal < %s ORDER BY child, ordinal",
            [*params, start, start + limit],
        ):
            found.setdefault(child, []).append(parent)
    return found


def group_counts(db: Sql, group_id: str) -> dict[State, int]:
    rows = db.rows(
        "SELECT state, count(*) FROM {job_group} WHERE group_id = %s AND callback IS NULL GROUP BY state",
        [group_id],
    )
    return {State(state): total for state, total in rows}


def _short_index(db: Sql, query: Query) -> str | None:
    """A source that holds every match, among few enough jobs to sort."""
    if query.group_id is not None:
        return "{job_group}"
    # A key and a tenant have narrower indexes, and on PostgreSQL failed jobs have one in this order.
    if query.state is None or query.state == State.FAILED or query.key or query.tenant:
        return None
    is_short = count(db, Query(query.state, query.queue), _QUICK_TO_SORT) < _QUICK_TO_SORT
    return in_state(query.state)[0] if is_short else None


def _oldest_ready(db: Sql, queue: str) -> int | None:
    """From the head of each lane while they are few, and otherwise from every ready job."""
    where = "state = 'ready' AND queue = %s"
    heads: list[int] = []
    for priority in db.descend("{job_ready}", "priority", where, [queue], None, _NO_LIMIT):
        heads += db.lane_heads(f"{where} AND priority = %s", [queue, priority], db.FEW_LANES + 1)
        if len(heads) > db.FEW_LANES:
            heads = db.column(f"SELECT min(run_at) FROM {{job_ready}} WHERE {where}", [queue])
            break
    return min((head for head in heads if head is not None), default=None)


def _count(source: str, where: str, cap: int | None) -> str:
    if cap is None:
        return f"count(*) FROM {source} WHERE {where}"
    return f"count(*) FROM (SELECT 1 AS one FROM {source} WHERE {where} LIMIT {cap:d}) AS capped"


def _where(query: Query) -> tuple[str, list[object]]:
    equal: dict[str, object] = {
        "queue": query.queue,
        "name": query.name,
        "group_id": query.group_id,
        "key_digest": None if query.key is None else digest(query.key),
        "lane": None if query.tenant is None else lane_of(query.tenant),
        "coalesce(exception, '')": query.exception,
    }
    terms = [f"{column} = %s" for column, value in equal.items() if value is not None]
    if query.state is not None:
        terms.append(in_state(query.state)[1])
    if query.tenant is not None:
        terms.append("tenant IS NOT NULL")  # the condition of its index
    return " AND ".join(terms) or "1 = 1", [value for value in equal.values() if value is not None]
