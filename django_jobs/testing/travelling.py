"""`travel`: moves the clock of every store."""

from contextlib import AbstractContextManager, ExitStack
from contextvars import Context

from django_jobs import clock, committing, conf, timetable
from django_jobs.clock import Duration
from django_jobs.connections import Connection, get_connection
from django_jobs.scheduler import Scheduler
from django_jobs.testing import isolation


def travel(duration: Duration) -> AbstractContextManager[object]:
    """Move the queue's clock forward, until the test or the `with` block ends. It runs no job."""
    span = clock.millis(clock.seconds(duration, "travel()'s duration"))
    # A delay counts from when its job is written, and a schedule in code from when it is first seen.
    committing.commit_for_test()
    _fire_all_schedules()
    clock.offset += span
    journey = ExitStack()
    journey.callback(_go_back, span)
    isolation.at_end_of_test(journey.close)
    _fire_all_schedules()
    return journey


def fire_schedules(connection: Connection) -> None:
    scheduler = Scheduler(connection, connection.driver)
    # In an empty context, or the test's language and tenant would go with each tick's job.
    while Context().run(scheduler.tick):
        pass


def _fire_all_schedules() -> None:
    for alias in conf.aliases():
        if alias == "default" or timetable.declared_on(alias):
            fire_schedules(get_connection(alias))


def _go_back(span: int) -> None:
    clock.offset -= span
