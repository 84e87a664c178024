from django.contrib.auth.models import User
from django.db import connection, transaction
from django.utils import timezone, translation

from django_jobs import BaseJob, Snooze, current_job, job
from django_jobs.middleware import RateLimit


@job(name="testing.sign_up", sensitive=["password"])
def sign_up(name, password=""):
    return User.objects.create(username=name).username


class Greet(BaseJob):
    name = "testing.greet"

    def __init__(self, user, loudly=False):
        self.user = user

    async def handle(self):
        return [self.user.username, await User.objects.acount()]


@job(name="testing.flaky")
def flaky(failures):
    if current_job().attempt <= failures:
        raise ConnectionError("down")
    return current_job().attempt


@job(name="testing.limited", middleware=[RateLimit(2, per=60)])
def limited(number):
    return number


@job(name="testing.count_down")
def count_down(left):
    if left:
        count_down.dispatch(left - 1)


@job(name="testing.restless")
def restless():
    raise Snooze(0)


@job(name="testing.surroundings")
def surroundings():
    seen = [translation.get_language(), timezone.get_current_timezone_name(), current_job().tenant]
    translation.activate("ja")
    timezone.activate("Asia/Tokyo")
    return seen


@job(name="testing.hooked")
def hooked():
    with transaction.atomic():
        transaction.on_commit(lambda: sign_up.dispatch(translation.get_language()))


@job(name="testing.stumble")
def stumble(how):
    User.objects.create(username="before")
    if how == "orm":
        User.objects.create(username="before")
    elif how == "sql":
        connection.cursor().execute("SELECT * FROM no_such_table")
    raise {"interrupt": KeyboardInterrupt}.get(how, RuntimeError)
