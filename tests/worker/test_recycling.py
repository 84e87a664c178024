"""`--max-jobs`, `--max-memory` and `--reload`."""

import os
from collections import Counter

from django_jobs import JobHandle, counts, dispatch_many
from tests.admin import seeding
from tests.app.jobs.working import held, leak, note
from tests.support import wait_until
from tests.worker.support import PATIENCE, ending, on_sqlite

pytestmark = on_sqlite


def test_a_process_is_replaced_after_max_jobs(store, ledger):
    dispatch_many(map(note.prepare, range(50)))
    done = store.manage("runqueue", "--burst", "--max-jobs", 20, check=True)
    assert list(Counter(ledger.values("started", "pid")).values()) == [20, 20, 10]
    assert done.stdout.count("it has run 20 jobs") == 2
    assert "50 succeeded, 0 retried, 0 failed" in done.stdout


def test_a_process_is_replaced_past_max_memory_and_debug_keeps_no_queries(store, ledger):
    store.override(here=False, DEBUG=True)
    dispatch_many(map(leak.prepare, [1, 1, 200, 1, 1]))
    arguments = ["--max-memory", 200, "--concurrency", 1, "--prefetch", 0]
    done = store.manage("runqueue", "--burst", *arguments, check=True)
    assert list(Counter(ledger.values("started", "pid")).values()) == [3, 2]
    assert (done.stdout.count("it holds"), counts()["succeeded"]) == (1, 5)
    assert ledger.values("started", "queries") == [1] * 5


def test_reload_drains_restarts_on_a_change_and_outlives_a_syntax_error(store, ledger, tmp_path):
    module = tmp_path / "edited.py"

    def save(body):
        module.write_text(f"from django_jobs import job\n@job(name='reloaded')\ndef reloaded(): {body}\n")
        # Python's cache of compiled files tells times apart by the second.
        os.utime(module, (0, len(body)))

    def result():
        [job_id] = seeding.add(name="reloaded", payload='{"v":1,"args":[]}')
        return JobHandle(job_id).wait(PATIENCE).result

    save("return 1")
    store.env["PYTHONPATH"] = str(tmp_path)
    store.override(here=False, JOBS_MODULES=["edited"])
    running, worker = held.dispatch(), store.worker("--reload")
    assert result() == 1

    save("return (((")
    worker.wait_for(f"{module} changed; restarting.")
    worker.wait_for("Stopping.")
    ledger.record("release")
    assert ending(running) == ("succeeded", 1, 0)
    worker.wait_for("It starts again when a file changes.")
    assert "SyntaxError" in worker.output

    save("return 22")
    assert result() == 22
    family = worker.children(recursive=True)
    assert worker.stop() == 0
    wait_until(lambda: not any(each.is_running() for each in family))
