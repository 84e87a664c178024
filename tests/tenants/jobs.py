from asgiref.sync import sync_to_async
from django.db import connection
from django.dispatch import receiver

from django_jobs import current_job, job, signals
from django_jobs.middleware import WithoutOverlapping
from tests.app.models import Customer
from tests.support.ledger import record


def note(who, name):
    record("saw", who=who, name=name, schema=connection.schema_name)


@job(backoff=0, middleware=[WithoutOverlapping()])
def welcome(customer):
    me = current_job()
    friend = me.step("invite", lambda: Customer.objects.create(name=f"friend of {customer.name}"))
    assert me.attempt == 2
    note("welcome", customer.name)
    follow_up.dispatch(friend)


@job
async def follow_up(friend):
    async for customer in current_job().iterate(Customer.objects.exclude(pk=friend.pk)):
        await sync_to_async(note)("follow_up", f"{customer.name} and {friend.name}")


@receiver(signals.job_succeeded, sender=welcome)
def note_success(job, **kwargs):
    note("receiver", job.args[0].name)


@job(priority=-1)
def wander():
    note("wander", None)
    connection.set_schema("acme")
