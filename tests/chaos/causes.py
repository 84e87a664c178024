"""Which fault, if any, accounts for a job running again. A dropped reply never does."""

from collections.abc import Iterator
from itertools import pairwise

from tests.chaos.evidence import SHUTDOWN_TIMEOUT, Entry, Evidence, Job, Run

# How long a claimed job may wait for its turn in a worker.
_WAITS_UP_TO = 1


def repeats(evidence: Evidence) -> Iterator[tuple[Job, str | None]]:
    """Each run that is neither a first nor a planned retry, with the kind of fault that accounts for it."""
    for job in evidence.jobs.values():
        for earlier, later in pairwise(job.runs):
            if earlier.raised != "ConnectionError" or later["attempt"] != earlier["attempt"] + 1:
                yield job, _cause(evidence, earlier, later)


def _cause(evidence: Evidence, earlier: Run, later: Run) -> str | None:
    since, has_crashed = earlier["entered"] - _WAITS_UP_TO, later["crashes"] > earlier["crashes"]
    faults = [
        each for each in evidence.events["fault"] if each["at"] >= since and each["began"] <= later["at"]
    ]
    for fault in faults:
        if _has_hit(fault, earlier, has_crashed):
            return fault["kind"]
    for fault in faults:
        if has_crashed and _stops_heartbeats(fault, evidence):
            return f"lease lapsed while {fault['kind']}"
    return None


def _has_hit(fault: Entry, run: Run, has_crashed: bool) -> bool:
    if fault.get("worker") != run["worker"]:
        return fault.get("child") == run["pid"]
    if fault["kind"] == "SIGTERM":
        # A drain that ends in time repeats only the jobs that chose to stop.
        return run.raised == "JobStopped" or fault["at"] - fault["began"] >= SHUTDOWN_TIMEOUT
    return has_crashed


def _stops_heartbeats(fault: Entry, evidence: Evidence) -> bool:
    # A frozen worker may be holding a database's locks, for longer than this run's short lease.
    kinds = ["store restarted", "store locked", *([] if evidence.store == "redis" else ["worker paused"])]
    return fault["kind"] in kinds and fault["at"] - fault["began"] >= evidence.lease / 2
