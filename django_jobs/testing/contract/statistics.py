"""Totals per queue and minute."""

from django_jobs.drivers import Driver, Sample
from django_jobs.drivers.statistics import KEPT, Statistics
from django_jobs.testing.contract.base import HOUR, LOOKALIKES, MINUTE, Contract, equal


class Totals(Contract):
    def statistics(self) -> Statistics:
        return self.needs(self.driver.statistics, "statistics")

    def this_minute(self) -> int:
        return self.driver.now() // MINUTE * MINUTE

    def test_samples_add_up(self) -> None:
        minute = self.this_minute()
        sample = Sample(minute, "q", succeeded=1, failed=2, retried=3, waited=2**33)
        for samples in [sample, sample], [], [sample]:
            self.statistics().add(samples)
        equal(self.statistics().since(minute), [Sample(minute, "q", 3, 6, 9, 3 * 2**33)])

    def test_totals_come_by_minute_and_then_queue(self) -> None:
        minute = self.this_minute()
        samples = [
            Sample(minute - ago * MINUTE, q, failed=1) for ago in (2, 1, 0) for q in sorted(LOOKALIKES)
        ]
        self.statistics().add(samples[::-1])
        equal(self.statistics().since(minute - MINUTE), samples[len(LOOKALIKES) :])

    def test_racing_workers_lose_no_totals(self) -> None:
        statistics, minute = self.statistics(), self.this_minute()

        def add(queues: str, driver: Driver) -> None:
            driver.require(driver.statistics, "statistics").add([Sample(minute, q, 1) for q in queues])

        self.race_over(["ab", "ba"] * 3, add)
        equal(statistics.since(minute), [Sample(minute, "a", 6), Sample(minute, "b", 6)])

    def test_pruning_drops_only_old_totals(self) -> None:
        minute = self.this_minute()
        old, recent = Sample(minute - 2 * HOUR, "q", 1), Sample(minute, "q", 1)
        self.statistics().add([old, recent])
        self.travel(KEPT - HOUR)
        self.statistics().prune()
        equal(self.statistics().since(old.minute), [recent])
