"""Live workers and paused queues."""

from django_jobs.drivers.presence import Presence
from django_jobs.states import State
from django_jobs.testing.contract.base import DAY, HOUR, LOOKALIKES, MINUTE, Contract, equal, ids


class Workers(Contract):
    def presence(self) -> Presence:
        return self.needs(self.driver.presence, "presence")

    def test_workers_are_listed_by_id_with_their_latest_details(self) -> None:
        presence = self.presence()
        presence.announce("b", "[1]", DAY)
        self.travel(HOUR)
        presence.announce("b", "[2]", DAY)
        presence.announce("a", "{}", DAY)
        workers = presence.workers()
        equal(
            [(w.id, w.details, w.stop_requested) for w in workers], [("a", "{}", False), ("b", "[2]", False)]
        )
        self.expect_about(workers[1].seen_at)

    def test_a_worker_is_listed_until_its_ttl_runs_out_or_it_retires(self) -> None:
        presence = self.presence()
        for worker in "silent", "renewed", "retired":
            presence.announce(worker, "{}", HOUR)
        presence.announce("renewed", "{}", DAY)
        self.travel(2 * HOUR)
        presence.announce("retired", "{}", DAY)
        presence.retire("retired")
        presence.retire("unknown")
        equal([worker.id for worker in presence.workers()], ["renewed"])

    def test_a_request_to_stop_survives_announcements(self) -> None:
        presence = self.presence()
        for worker in "abc":
            presence.announce(worker, "{}", HOUR)
        presence.request_stop(["a", "b", "unknown"])
        presence.request_stop([])
        presence.announce("a", "[1]", HOUR)
        equal(
            [presence.stop_requested(worker) for worker in ("a", "b", "c", "unknown")],
            [True, True, False, False],
        )
        equal([worker.stop_requested for worker in presence.workers()], [True, True, False])

    def test_retired_and_long_expired_workers_are_forgotten(self) -> None:
        presence = self.presence()
        for worker in "retired", "expired":
            presence.announce(worker, "{}", 10 * MINUTE)
        presence.request_stop(["retired", "expired"])
        presence.retire("retired")
        equal(presence.stop_requested("retired"), False)
        self.travel(30 * DAY)
        presence.announce("new", "{}", HOUR)
        equal(presence.stop_requested("expired"), False)


class Pauses(Contract):
    def pause(self, queue: str, paused: bool = True) -> None:
        self.needs(self.driver.presence, "presence").set_paused(queue, paused)

    def test_a_paused_queue_gives_nothing_until_it_is_resumed(self) -> None:
        self.pause("a")
        self.pause("a")
        held, other = self.add(queue="a", priority=1), self.add(queue="b")
        equal(self.claim(1, ["a"]), [])
        equal(ids(self.claim(1)), [other.id])
        equal(self.claim(), [])
        self.pause("a", False)
        equal(ids(self.claim()), [held.id])

    def test_a_pause_from_elsewhere_holds_from_the_next_claim(self) -> None:
        self.pause("default", False)
        self.add_many(2)
        equal(len(self.claim(1)), 1)
        self.race(lambda driver: driver.require(driver.presence, "presence").set_paused("default", True))
        equal(self.claim() + self.claim(1, ["default"]), [])

    def test_a_pause_stops_only_claims(self) -> None:
        running, delayed = self.running(), self.add(delay=HOUR)
        self.pause("default")
        equal(self.settle(running, State.SUCCEEDED), State.SUCCEEDED)
        self.travel(DAY)
        self.promote()
        self.expect(State.READY, delayed)

    def test_paused_queues_are_compared_exactly(self) -> None:
        paused, served = LOOKALIKES[::2], LOOKALIKES[1::2]
        for queue in LOOKALIKES:
            self.pause(queue)
            self.add(queue=queue)
        for queue in served:
            self.pause(queue, False)
        equal(self.needs(self.driver.presence, "presence").paused(), set(paused))
        equal({job.queue for job in self.claim()}, set(served))
