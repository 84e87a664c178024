from datetime import timedelta
from unittest.mock import ANY

import pytest
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from django_jobs import dispatch_many
from django_jobs.exceptions import InvalidJob, InvalidPayload, UnknownJob
from django_jobs.testing import assert_dispatched, assert_not_dispatched, drain
from tests.app.jobs.testing import Greet, count_down, sign_up

pytestmark = pytest.mark.django_db

TOMORROW = timezone.now() + timedelta(days=1)


def failure(assertion, *args, **kwargs):
    with pytest.raises(AssertionError) as caught:
        assertion(*args, **kwargs)
    return str(caught.value).splitlines()


def test_a_call_matches_however_its_arguments_were_passed():
    ada, bob = (User.objects.create(username=name) for name in ("ada", "bob"))
    handle = Greet.dispatch(ada)
    for same in Greet(ada), Greet(user=ada, loudly=False), Greet.prepare(ANY), Greet, "testing.greet":
        assert [job.id for job in assert_dispatched(same)] == [handle.id]
        assert "not to be dispatched, but found 1" in failure(assert_not_dispatched, same)[0]
    for other in Greet(bob), Greet(ada, loudly=True), sign_up:
        assert_not_dispatched(other)
    assert_dispatched(Greet, kwargs={"user": ada})
    assert_not_dispatched("testing.greet", args=[bob])


@pytest.mark.parametrize(
    ("name", "value", "other"),
    [
        ("queue", "mail", "default"),
        ("priority", 5, 0),
        ("delay", timedelta(minutes=1), 59),
        ("run_at", TOMORROW, TOMORROW + timedelta(seconds=1)),
        ("max_attempts", 7, 3),
        ("backoff", [1, 2], 1),
        ("timeout", 30, 31),
        ("unique", "key", "Key"),
        ("tenant", 7, 8),
    ],
)
def test_an_option_that_is_given_must_match(name, value, other):
    count_down.using(**{name: value}).dispatch(0)
    assert_dispatched(count_down, **{name: value})
    assert_dispatched(count_down.using(**{name: value}).prepare(0))
    assert_not_dispatched(count_down.using(**{name: other}))
    assert f"{name}=" in failure(assert_dispatched, count_down, **{name: other})[2]


def test_times_counts_jobs_whether_or_not_they_have_run():
    count_down.dispatch(1)
    drain()
    assert [job.args for job in assert_dispatched(count_down, times=2)] == [[1], [0]]
    assert "to be dispatched 1 time, but found 2." in failure(assert_dispatched, count_down, times=1)[0]


def test_a_failure_shows_what_was_dispatched_instead():
    assert failure(assert_dispatched, sign_up)[1] == "Nothing was dispatched."
    count_down.using(delay=30, tenant="acme").dispatch(3)
    sign_up.dispatch("bob", password="hunter2")
    assert failure(assert_dispatched, sign_up.prepare("ada"), queue="mail") == [
        "Expected testing.sign_up('ada') with queue='mail' to be dispatched.",
        "Dispatched:",
        "  testing.sign_up('bob', password='********') with queue='default' [ready]",
        "  testing.count_down(3) with queue='default', delay=30.0, tenant='acme' [scheduled]",
    ]


def test_a_failure_stays_short_and_begins_with_the_match():
    dispatch_many(count_down.prepare("x" * 10_000 if left < 29 else left) for left in range(30))
    lines = failure(assert_not_dispatched, count_down.prepare(29))
    assert (lines[2].split()[0], lines[-1]) == ("testing.count_down(29)", "  and 10 more")
    assert max(map(len, lines)) < 400


def test_a_failure_points_at_a_commit_that_has_not_happened():
    with transaction.atomic():
        count_down.dispatch(0)
        assert "atomic() block is open" in failure(assert_dispatched, count_down)[-1]
    transaction.on_commit(lambda: sign_up.dispatch("ada"))
    assert "captureOnCommitCallbacks" in failure(assert_dispatched, sign_up)[-1]


def test_a_mistake_cannot_make_an_assertion_pass():
    with pytest.raises(UnknownJob, match=r"testing\.sign_up"):
        assert_not_dispatched("testing.signup")
    with pytest.raises(InvalidPayload, match="Wrong arguments"):
        assert_not_dispatched(sign_up, kwargs={"nmae": "ada"})
    with pytest.raises(InvalidPayload, match="args must be a list"):
        assert_not_dispatched(sign_up, args="ab")
    with pytest.raises(InvalidJob, match="Did you mean 'queue'"):
        assert_not_dispatched(sign_up, qeue="mail")
    with pytest.raises(InvalidJob, match="Expected a call"):
        assert_not_dispatched(print)
