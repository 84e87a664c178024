"""Schedules that are stored, and so can be made and changed while the site runs."""

import builtins
from datetime import datetime, tzinfo

from django_jobs import building, clock, committing, scheduling, timetable, validation
from django_jobs.clock import Duration
from django_jobs.connections import get_connection
from django_jobs.cron import Cron
from django_jobs.definition import call_of
from django_jobs.dispatching import AnyCall
from django_jobs.exceptions import InvalidSchedule
from django_jobs.scheduler import Plan
from django_jobs.scheduling import ScheduleRecord
from django_jobs.timetable import CatchUp, Timing

__all__ = ["list", "preview", "remove", "upsert"]


def upsert(
    key: str,
    call: AnyCall,
    *,
    cron: str | None = None,
    every: Duration | None = None,
    tz: str | tzinfo | None = None,
    overlap: bool = True,
    catch_up: CatchUp = "latest",
    connection: str | None = None,
) -> None:
    """Store a schedule, or replace the one with this key. Its first job comes at its next tick."""
    key, timing = timetable.read_key(key), Timing.read(cron, every, tz, overlap, catch_up)
    prepared = call_of(call, {})
    timetable.check_call(prepared)
    target, job = building.build(prepared, {} if connection is None else {"connection": connection})
    scheduling.refuse_declared(target, key)
    plan = Plan(timing, job)
    committing.with_transaction(target, lambda: scheduling.save(target, key, plan), f"the schedule {key!r}")


def remove(key: str, *, connection: str = "default") -> bool:
    """False if no such schedule is stored. Jobs that it has made are left alone."""
    key, target = timetable.read_key(key), get_connection(connection)
    scheduling.refuse_declared(target, key)
    committing.commit_for_test()
    exists = scheduling.describe(target, key) is not None
    committing.with_transaction(target, lambda: scheduling.remove(target, key), f"the removal of {key!r}")
    return exists


def list(queue: str | None = None, *, connection: str = "default") -> builtins.list[ScheduleRecord]:
    """Stored schedules and those declared in code, by key."""
    committing.commit_for_test()
    wanted = None if queue is None else validation.queue(queue)
    return [
        each for each in scheduling.describe_all(get_connection(connection)) if wanted in (None, each.queue)
    ]


def preview(
    cron: str, tz: str | tzinfo | None = None, after: datetime | None = None, count: int = 5
) -> builtins.list[datetime]:
    """The next ticks of an expression, in UTC."""
    if not isinstance(after, datetime | None):
        raise InvalidSchedule(f"after must be a datetime, not {after!r}.")
    parsed = Cron.parse(cron, tz)
    # Rounded down, so that a tick a moment away is not passed over.
    tick = clock.local_now() if after is None else clock.to_epoch(after.replace(microsecond=0))
    ticks = []
    for _ in range(validation.whole_number(count, "count", 0, 10_000)):
        tick = parsed.next_after(tick)
        ticks.append(clock.from_epoch(tick))
    return ticks
