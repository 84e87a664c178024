"""Jobs for the tests of limits and long jobs that need real processes."""

import os
import signal
import time

from django.db import transaction

from django_jobs import current_job, job
from django_jobs.middleware import ConcurrencyLimit, RateLimit, WithoutOverlapping
from tests.app.models import Customer
from tests.support import ledger, wait_until


def stamp(job, call_next):
    job.kwargs["asked_at"] = time.time()
    return call_next()


@job(max_attempts=1, middleware=[stamp, RateLimit(4, per=0.2)])
def metered(asked_at=None):
    ledger.record("metered", asked_at=asked_at)


@job(max_attempts=1, middleware=[ConcurrencyLimit(2, key="{key}")])
def paired(key):
    ledger.record("inside", key=key, change=1)
    ledger.current().wait("inside", count=2, key=key)
    time.sleep(0.01)
    ledger.record("inside", key=key, change=-1)


@job(max_attempts=1, middleware=[WithoutOverlapping()])
def exclusive(who):
    ledger.record("exclusive", who=who)
    if ledger.current().count("exclusive") == 1:
        ledger.current().wait("never", timeout=100)


@job
def meet_other_worker():
    ledger.record("met")
    wait_until(lambda: len(set(ledger.current().values("met", "pid"))) > 1)


def die_once(place):
    if not ledger.current().count("died", place=place):
        ledger.record("died", place=place)
        os.kill(os.getpid(), signal.SIGKILL)


@job(max_attempts=1)
def killed_twice():
    me = current_job()
    with transaction.atomic():
        customer = me.step("open", lambda: Customer.objects.create(name="once"))
    die_once("after the step")
    for number in me.iterate(range(5)):
        me.step("half", lambda: ledger.record("half", number=number))  # noqa: B023
        ledger.record("item", number=number)
        time.sleep(0.02)
        if number == 2:
            die_once("in the loop")
    return customer.pk


@job(max_attempts=1)
def interrupted_by_a_deploy():
    me = current_job()
    for customer in me.iterate(Customer.objects.all()):
        ledger.record("item", name=customer.name, attempt=me.attempt)
        if customer.name == "2":
            wait_until(lambda: me.should_stop)
