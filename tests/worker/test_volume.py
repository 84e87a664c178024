from django_jobs import counts, dispatch_many
from tests.app.jobs.working import held, tick

JOBS = 20_000


def test_two_processes_drain_twenty_thousand_jobs_each_exactly_once(store, ledger):
    # One for each slot, so that both processes are up before the first of the others is taken.
    dispatch_many(held.using(priority=1).prepare() for _ in range(4))
    dispatch_many(map(tick.prepare, range(JOBS)))
    worker = store.worker("--burst", "--processes", 2, "--verbosity", 0)
    ledger.wait("started", count=4)
    ledger.record("release")
    assert (worker.wait(100), counts()["succeeded"]) == (0, JOBS + 4)
    ran = {path.suffix: path.read_text().split() for path in ledger.path.parent.glob("ticks.*")}
    assert sorted(int(number) for numbers in ran.values() for number in numbers) == list(range(JOBS))
    assert len(ran) == 2
