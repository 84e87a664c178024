"""How long after a kill a job starts again. It is killed just after its claim, with its whole lease ahead."""

import os
import signal
import statistics
import time
from argparse import Namespace

from tests.chaos import cues
from tests.chaos.faults import witnessing
from tests.chaos.stage import PATIENCE, Stage

KILLS = 5
MARGIN = 2


def run(stage: Stage, options: Namespace) -> bool:
    # Alone, so that the job has to wait for the child's replacement.
    stage.add_workers(1)
    children = [_time_restart(stage, f"child-{number}", is_whole=False) for number in range(KILLS)]
    stage.add_workers(1)
    workers = [_time_restart(stage, f"worker-{number}", is_whole=True) for number in range(KILLS)]

    print(
        f"{stage.store.name}: seconds from SIGKILL to the job's next start, with a lease of {stage.lease} s"
    )
    print(f"  {f'{KILLS} kills of':<16}{'median':>8}{'worst':>8}{'limit':>8}")
    rows = [("the child", children, MARGIN), ("the worker", workers, stage.lease + MARGIN)]
    for title, times, limit in rows:
        figures = "".join(f"{each:>8.2f}" for each in (statistics.median(times), max(times), limit))
        print(f"  {title:<16}{figures}{'  TOO SLOW' if max(times) > limit else ''}")
    print()
    return all(max(times) <= limit for _, times, limit in rows)


def _time_restart(stage: Stage, name: str, is_whole: bool) -> float:
    with witnessing(name):
        first = cues.current().wait("witness", timeout=PATIENCE, name=name)[0]
        seat, killed_at = stage.seat_of(first["worker"]), time.time()
        if is_whole:
            seat.process.close()
        else:
            os.kill(first["pid"], signal.SIGKILL)
        second = cues.current().wait("witness", 2, PATIENCE + stage.lease, name=name)[1]
    if is_whole:
        seat.start()
    stage.wait_for_workers()
    time.sleep(1)  # for the job to end, and the workers to fall idle
    return second["at"] - killed_at
