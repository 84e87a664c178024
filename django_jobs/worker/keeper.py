"""The threads of a worker that run no job: heartbeats, presence, recovery and housekeeping."""

import math
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Protocol

from django_jobs import clock, fleet
from django_jobs.connections import get_connection
from django_jobs.exceptions import StoreError
from django_jobs.worker.bell import Bell
from django_jobs.worker.board import Board, Phase, Totals
from django_jobs.worker.console import Console
from django_jobs.worker.host import WorkerHost
from django_jobs.worker.housekeeping import Housekeeping
from django_jobs.worker.options import WorkerOptions
from django_jobs.worker.outages import LONGEST_PAUSE, Outage
from django_jobs.worker.recovery import Casualty, Recovery
from django_jobs.worker.reporting import Reporter

_LISTED_FOR = (3, 15)
_STALLED_AFTER = 30
# Between finding a lapsed lease and reaping it, for a holder that was only kept waiting.
_LAST_CALL = 0.4
# After a child's death, when to look for its claims: one may have been on its way to the store.
_LOOKS = (0, 0.5, 1.5)


class Crew(Protocol):
    """The processes whose leases a keeper renews."""

    @property
    def is_stopping(self) -> bool: ...
    def boards(self) -> Mapping[str, Board]: ...
    def request_stop(self) -> None: ...


def new_worker_id() -> str:
    # Random, since containers share host names and process ids.
    return os.urandom(5).hex()


class Keeper:
    def __init__(self, worker: str, options: WorkerOptions, crew: Crew, console: Console) -> None:
        connection = get_connection(options.connection)
        self.totals = Totals()
        self.casualties: list[Casualty] = []
        self.driver = connection.configured_driver.dedicated()
        self._worker = worker
        self._options = options
        self._crew = crew
        self._lease = connection.settings.lease
        self._host = WorkerHost(connection, worker)
        self._reporter = Reporter(self._host, self.totals, console)
        self._recovery = Recovery(self._host, self.driver, self._reporter)
        # Apart, so that a long prune never delays a heartbeat.
        self._chores_driver = connection.configured_driver.dedicated()
        self._housekeeping = Housekeeping(connection, self._chores_driver)
        self._started_at = clock.local_now()
        self._announced: tuple[fleet.Details | None, float] = (None, -math.inf)
        self._watched_at = self._reached_store_at = time.monotonic()
        self._reap_from = 0.0
        self._last_call_ends: float | None = None
        self._is_closing = False
        self._loops: dict[Callable[[], float], tuple[threading.Thread, Bell]] = {}

    def start(self) -> None:
        with suppress(StoreError):  # the loops report it
            self._announce()
            if self._options.burst:
                with self._host.running_hooks():
                    self._housekeeping.fire_schedules()
                while self._recovery.reap():
                    pass
        self._repeat(self._beat, "renew its leases", min(self._lease / 4, LONGEST_PAUSE))
        self._repeat(self._watch, "look for lost jobs", 1)
        self._repeat(self._do_chores, "run schedules and prune", LONGEST_PAUSE)

    def bury(self, casualty: Casualty) -> None:
        self.casualties.append(casualty)
        self._loops[self._watch][1].ring()

    @property
    def has_unfreed_jobs(self) -> bool:
        return any(not each.looks for each in self.casualties)

    def close(self, within: float) -> None:
        """A store that does not answer cannot keep it waiting for longer than `within`."""
        if self._options.burst and not self._crew.is_stopping:
            # A burst may be the only kind of worker that a project runs.
            with suppress(StoreError):
                Housekeeping(self._host.connection, self.driver).prune_all()
        self._is_closing = True
        deadline = time.monotonic() + within
        for _, bell in self._loops.values():
            bell.ring()
        for thread, _ in self._loops.values():
            thread.join(max(deadline - time.monotonic(), 0))

    def _repeat(self, step: Callable[[], float], task: str, longest_pause: float) -> None:
        def loop() -> None:
            outage = Outage(self._worker, task, longest_pause)
            while not self._is_closing:
                try:
                    pause = step()
                    outage.note_success()
                except Exception as error:
                    self._reap_from = time.monotonic() + self._lease
                    pause = outage.note_failure(error)
                bell.wait(pause)
            self._leave(step)

        bell, thread = Bell(), threading.Thread(target=loop, name=f"jobs{step.__name__}", daemon=True)
        self._loops[step] = thread, bell
        thread.start()

    def _leave(self, step: Callable[[], float]) -> None:
        self._host.databases().close()
        if step == self._do_chores:
            self._chores_driver.close()
        elif step == self._watch:
            self._loops[self._beat][0].join()
            with suppress(StoreError):
                self._reporter.flush(self.driver, now=True)
                if self.driver.presence:
                    self.driver.presence.retire(self._worker)
            self._host.close()
            self.driver.close()

    def _beat(self) -> float:
        began_at = time.monotonic()
        self.driver.heartbeat(list(self._crew.boards()), clock.millis(self._lease))
        return self._lease / 4 - (time.monotonic() - began_at)

    def _do_chores(self) -> float:
        with self._host.running_hooks():
            return self._housekeeping.step()

    def _watch(self) -> float:
        pause = min(1, self._lease / 4)
        for casualty in list(self.casualties):
            if time.monotonic() >= casualty.died_at + _LOOKS[casualty.looks]:
                self._recovery.free(casualty)
                casualty.looks += 1
                if casualty.looks == len(_LOOKS):
                    self.casualties.remove(casualty)
            pause = min(pause, _LOOKS[1])
        self._announce()
        if self.driver.presence and self.driver.presence.stop_requested(self._worker):
            self._crew.request_stop()
        self._reporter.flush(self.driver)
        return min(pause, self._sweep())

    def _sweep(self) -> float:
        """Reap lapsed leases, unless what kept their holders from renewing may have kept this worker too."""
        has_lapsed = self._recovery.has_lapsed_leases()
        if has_lapsed and self._last_call_ends is None:
            self._announce(always=True)  # a store may answer reads while it holds up writes
        now = time.monotonic()
        if now - self._watched_at > max(self._lease / 2, 1):
            self._reap_from = now + self._lease
        self._watched_at = now
        if has_lapsed and now >= self._reap_from:
            self._last_call_ends = self._last_call_ends or now + _LAST_CALL
            if now < self._last_call_ends or self._recovery.reap():
                return self._last_call_ends - now
        self._last_call_ends = None
        return math.inf

    def _announce(self, always: bool = False) -> None:
        if not self.driver.presence:
            return
        now, details = time.monotonic(), self._details()
        least, most = _LISTED_FOR
        ttl = min(max(self._lease, least), most)
        said, said_at = self._announced
        if always or details != said or now - said_at > ttl / 4:
            self.driver.presence.announce(self._worker, details.dump(), clock.millis(ttl))
            self._announced = (details, now)

    def _details(self) -> fleet.Details:
        boards, options = list(self._crew.boards().values()), self._options
        reached = [each.header.reached_store_at for each in boards if each.header.phase != Phase.STARTING]
        if reached:
            self._reached_store_at = max(reached)
        patience = _STALLED_AFTER + self._host.settings.poll_interval
        return fleet.Details(
            socket.gethostname(),
            os.getpid(),
            options.queues,
            options.processes,
            options.concurrency,
            running=sum(len(each.started()) for each in boards),
            started_at=self._started_at,
            stopping=self._crew.is_stopping,
            stalled=time.monotonic() - self._reached_store_at > patience,
        )
