"""Holds work back until every transaction that is open in this thread has committed."""

from collections.abc import Callable, Iterator, Sequence

from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_jobs.connections import Connection, is_test_case_block
from django_jobs.drivers import NewJob
from django_jobs.exceptions import InvalidState


class _Deferred:
    def __init__(self, action: Callable[[], object], commits: int, jobs: Sequence[NewJob]) -> None:
        self.action = action
        self.commits_left = commits
        self.jobs = jobs

    # A method, since Django 5.2 cannot report on a callback that has no __qualname__.
    def count_commit(self) -> None:
        self.commits_left -= 1
        if self.commits_left == 0:
            self.action()


def open_transactions(joined: str | None = None) -> list[BaseDatabaseWrapper]:
    """`joined` is the alias that the work itself writes to, where a manual transaction does no harm."""
    found = []
    for connection in connections.all(initialized_only=True):
        if connection.in_atomic_block:
            found.append(connection)
        elif connection.connection is not None and not connection.autocommit and connection.alias != joined:
            raise InvalidState(
                f"Autocommit is off on database {connection.alias!r}, so there is no telling whether its "
                "transaction will commit. Use transaction.atomic(), or dispatch once autocommit is back on."
            )
    if len(found) > 1:
        # A TestCase wraps every database, and a test runs the commit hooks of only one.
        real = [connection for connection in found if is_real(connection)]
        return real or sorted(found, key=lambda connection: connection.alias != DEFAULT_DB_ALIAS)[:1]
    return found


def is_real(connection: BaseDatabaseWrapper) -> bool:
    """Whether a transaction is open besides the one that wraps a test."""
    return bool(connection.atomic_blocks) and not is_test_case_block(connection.atomic_blocks[-1])


def after_commit(
    transactions: Sequence[BaseDatabaseWrapper], action: Callable[[], object], jobs: Sequence[NewJob] = ()
) -> None:
    """A rollback of any one drops its hook, and so the count never reaches zero."""
    deferred = _Deferred(action, len(transactions), jobs)
    for connection in transactions:
        connection.on_commit(deferred.count_commit)


def with_transaction(connection: Connection, write: Callable[[], object]) -> None:
    """Make a write share the fate of the open transactions: by joining one, or by waiting for them."""
    database = connection.driver.database
    transactions = open_transactions(database)
    if all(each.alias == database for each in transactions):
        write()
    else:
        after_commit(transactions, write)


def pending_job(job_id: str) -> NewJob | None:
    """A job that this thread has dispatched and will write on commit."""
    return next((job for deferred in _pending() for job in deferred.jobs if job.id == job_id), None)


def commit_for_test() -> None:
    """Inside a TestCase, where nothing ever commits, do what a commit would have done."""
    if not any(map(is_real, connections.all(initialized_only=True))):
        for deferred in _pending():
            deferred.count_commit()


def _pending() -> Iterator[_Deferred]:
    for connection in connections.all(initialized_only=True):
        for _, hook, _ in connection.run_on_commit:  # type: ignore[misc, unused-ignore]
            deferred = getattr(hook, "__self__", None)
            if isinstance(deferred, _Deferred) and deferred.commits_left > 0:
                yield deferred
