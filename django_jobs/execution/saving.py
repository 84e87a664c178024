"""Writes a job's checkpoint while it runs, and names the places in it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs import committing
from django_jobs.execution.run import Run, Stop

# The step or the item that the job is in. A rerun skips some of those, so loops are numbered within them.
scope: ContextVar[str] = ContextVar("django_jobs.scope", default="")


@contextmanager
def within(name: str) -> Iterator[None]:
    token = scope.set(name)
    try:
        yield
    finally:
        with suppress(ValueError):  # an abandoned generator is closed in some other context
            scope.reset(token)


def count_use(run: Run, name: str) -> int:
    """How often the run has come to this name before."""
    used = run.names_used.get(name, 0)
    run.names_used[name] = used + 1
    return used


def open_transactions() -> list[BaseDatabaseWrapper]:
    return [each for each in connections.all(initialized_only=True) if committing.is_real(each)]


def save(run: Run, change: Callable[[], object]) -> None:
    """Change the checkpoint and store it. In a transaction that waits for the commit, as the work does."""

    def write() -> None:
        change()
        run.has_unsaved_checkpoint = True
        checkpoint, progress = run.checkpoint.dump(), run.dump_progress()
        if not run.host.insist(lambda driver: driver.save(run.job, progress=progress, checkpoint=checkpoint)):
            run.ask_to_stop(Stop.LOST)

    if transactions := open_transactions():
        committing.after_commit(transactions, write)
    else:
        write()
