"""The countdown rule. Callers hold the table's lock."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from django_jobs.drivers.values import NewJob
from django_jobs.states import State


@dataclass(slots=True)
class Wait:
    job: NewJob
    not_ended: set[str]
    not_succeeded: set[str]

    def admits(self, parent_state: State) -> bool | None:
        """Whether the job is to run, now that a parent has ended in this state. None is too soon to say."""
        if self.job.trigger in (None, "success"):
            if parent_state == State.CANCELLED:
                return False
            return None if self.not_succeeded else True
        if self.not_ended:
            return None
        return self.job.trigger == "complete" or bool(self.not_succeeded)


class Countdown:
    def __init__(self) -> None:
        self.parents: dict[str, Sequence[str]] = {}
        self._children: dict[str, list[str]] = {}
        self._waits: dict[str, Wait] = {}

    def add(self, job: NewJob) -> None:
        self.parents[job.id] = tuple(job.parents)
        self._waits[job.id] = Wait(job, set(job.parents), set(job.parents))
        for parent in job.parents:
            self._children.setdefault(parent, []).append(job.id)

    def ended(self, parent: str, state: State) -> Iterator[tuple[NewJob, bool]]:
        """Yield the children that this decides, each with whether it is admitted."""
        for wait in self._waiting_for(parent):
            wait.not_ended.discard(parent)
            if state == State.SUCCEEDED:
                wait.not_succeeded.discard(parent)
            if (admitted := wait.admits(state)) is not None:
                self.stop_waiting(wait.job.id)
                yield wait.job, admitted

    def retried(self, parent: str) -> None:
        for wait in self._waiting_for(parent):
            wait.not_ended.add(parent)

    def stop_waiting(self, job_id: str) -> None:
        self._waits.pop(job_id, None)

    def forget(self, job_id: str) -> None:
        self.parents.pop(job_id, None)
        self._children.pop(job_id, None)

    def _waiting_for(self, parent: str) -> list[Wait]:
        return [self._waits[child] for child in self._children.get(parent, ()) if child in self._waits]
