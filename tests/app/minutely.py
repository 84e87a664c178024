"""A schedule in code, for tests that name this module in JOBS_MODULES."""

from django_jobs import current_job, job, schedule
from tests.support.ledger import record


@job(name="minutely")
def minutely():
    record("tick", scheduled_for=current_job().scheduled_for.timestamp())


schedule("minutely", minutely.prepare(), cron="* * * * *", catch_up="all")
