"""Tasks with job options, which Django 6.0 cannot pass on."""

from django_jobs.middleware import RateLimit
from tests.app.tasks import task


@task(max_attempts=2, backoff=[30], sensitive=["token"])
def log_in(token):
    raise PermissionError(f"{token} is wrong")


@task(unique=True, tenant="{customer}", middleware=[RateLimit(1, per=60)])
def sync(customer):
    return customer
