from django_jobs import job
from tests.support.ledger import record


@job(name="console.note")
def note(*args, **kwargs):
    record("noted")


@job(name="console.login", sensitive=["password"])
def login(user, password):
    record("logged in")
