"""The jobs that the files in stored/ name. Keep their names and arguments."""

import enum

from django.utils import translation

from django_jobs import Fail, current_job, job
from django_jobs.middleware import WithoutOverlapping
from tests.support.ledger import record


class Size(enum.Enum):
    LARGE = "L"


@job(name="stored.keep", sensitive=["secret"])
def keep(label, value=None, secret=None):
    running = current_job()
    parents = [parent.result for parent in running.parents]
    record("kept", label=label, language=translation.get_language(), tenant=running.tenant, parents=parents)
    return label if value is None else value


@job(name="stored.mended")
def mended():
    if current_job().locks.acquire("mended") and current_job().counters.increment("mended") == 1:
        raise Fail("Not yet.")


@job(name="stored.long", middleware=[WithoutOverlapping()])
def long(label):
    running = current_job()
    first = running.step("first", lambda: record("step", label=label) or label)
    for number in running.iterate([1, 2]):
        record("item", label=label, number=number)
    return first
