"""A process that dispatches at a steady pace until its cue, and records what it was told of each unit.

python -m tests.chaos.producer NAME SEED JOBS SECONDS
"""

import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

import django
from django.db import Error, connection, transaction

from django_jobs import signals
from django_jobs.exceptions import StoreError
from tests.chaos import cues, jobs, plan
from tests.support.ledger import record

TICK = 0.15
LARGEST_BULK = 500
TENANTS = [None, None, "large", "large", "small", "other"]


class Undo(Exception):
    pass


def at_once(send: plan.Send) -> Any:
    return send()


def committed(send: plan.Send) -> Any:
    with transaction.atomic():
        return send()


def rolled_back(send: plan.Send) -> None:
    with suppress(Undo), transaction.atomic():
        committed(send)
        raise Undo


def rolled_back_inside(send: plan.Send) -> None:
    with transaction.atomic():
        rolled_back(send)


WAYS = [*4 * [at_once, committed], rolled_back, rolled_back_inside]


class Producer:
    def __init__(self, name: str, seed: str) -> None:
        self.accepted = 0
        self._seed = seed
        self._name = name
        self._has_failed = False
        # However much the faults refuse, every rule is to have its cases.
        self._lacking = Counter(plan.FEATURES)
        signals.dispatch_failed.connect(self._note_failure)

    def run(self, quota: int, seconds: float) -> None:
        features, began = plan.dealt(plan.FEATURES, random.Random(self._seed + self._name)), time.monotonic()
        for number in count():
            if self.accepted >= quota and not self._lacking and cues.is_given("calm"):
                return
            self._offer(f"{self._name}-{number}", next(features))
            due = int(quota * min((time.monotonic() - began) / seconds, 1))
            if (behind := min(due - self.accepted, LARGEST_BULK)) > 0 and not self._has_failed:
                self._offer(f"{self._name}-bulk-{number}", partial(plan.bulk, size=behind))
            # Past its quota it only keeps the features in play, or a slow store would never catch up.
            time.sleep(TICK if self.accepted < quota or self._lacking else 4 * TICK)

    def _offer(self, name: str, build: Callable[[plan.Unit], plan.Send]) -> None:
        unit = plan.Unit(name, random.Random(self._seed + name))
        way, tenant = unit.random.choice(WAYS), unit.random.choice(TENANTS)
        send, began, self._has_failed = build(unit), time.time(), False
        try:
            with jobs.Tenant().restore(tenant):
                handle = way(send)
        except (StoreError, Error):
            self._has_failed = True
            connection.close()
        holder = None
        if way in (rolled_back, rolled_back_inside):
            fate = "rolled back"
        elif self._has_failed:
            fate = "unsure"  # the caller was told of an error, and the write may have landed all the same
        elif unit.key and handle.duplicate:
            fate, holder = "duplicate", handle.id
        else:
            fate = "accepted"
            self.accepted += unit.size
        if fate in ("accepted", "duplicate"):
            self._lacking -= Counter([build])
        details = {"size": unit.size, "expected": unit.expected, "key": unit.key, "holder": holder}
        record("unit", name=name, fate=fate, began=began, tenant=tenant, **details)

    def _note_failure(self, **kwargs: Any) -> None:
        self._has_failed = True


if __name__ == "__main__":
    django.setup()
    name, seed, quota, seconds = sys.argv[1:]
    Producer(name, seed).run(int(quota), float(seconds))
