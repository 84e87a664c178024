"""The orders in which jobs wait."""

import heapq
from collections import OrderedDict
from collections.abc import Callable

from django_jobs.drivers.values import StoredJob


class Line:
    """Ids, least rank first and then by id. Any of them can leave early."""

    def __init__(self) -> None:
        self._heap: list[tuple[tuple[int, ...], str]] = []
        self._ranks: dict[str, tuple[int, ...]] = {}

    def __len__(self) -> int:
        return len(self._ranks)

    def add(self, item: str, *rank: int) -> None:
        self._ranks[item] = rank
        heapq.heappush(self._heap, (rank, item))

    def remove(self, item: str) -> None:
        del self._ranks[item]
        # A heap cannot drop from its middle, so entries stay until they surface or are the majority.
        if len(self._heap) > 2 * len(self._ranks):
            self._heap = sorted((rank, other) for other, rank in self._ranks.items())

    def first(self) -> str:
        while self._ranks.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][1]

    def up_to(self, rank: int, limit: int) -> list[str]:
        """The first ids whose rank is at most this. They stay in the line."""
        front: dict[str, tuple[int, ...]] = {}
        while self and len(front) < limit and self._ranks[first := self.first()] <= (rank,):
            front[first] = self._ranks[first]
            self.remove(first)
        for item, its_rank in front.items():
            self.add(item, *its_rank)
        return list(front)


class ReadyJobs:
    """A line for each priority, queue and tenant. A queue or tenant that is served goes to the back."""

    def __init__(self) -> None:
        self._priorities: dict[int, OrderedDict[str, OrderedDict[str | None, Line]]] = {}

    def add(self, job: StoredJob) -> None:
        queues = self._priorities.setdefault(job.priority, OrderedDict())
        tenants = queues.setdefault(job.queue, OrderedDict())
        tenants.setdefault(job.tenant, Line()).add(job.id, job.run_at)

    def remove(self, job: StoredJob) -> None:
        queues = self._priorities[job.priority]
        tenants = queues[job.queue]
        tenants[job.tenant].remove(job.id)
        if not tenants[job.tenant]:
            del tenants[job.tenant]
        if not tenants:
            del queues[job.queue]
        if not queues:
            del self._priorities[job.priority]

    def take_turn(self, is_served: Callable[[str], bool]) -> str | None:
        """The id of the job whose turn it is. The caller removes it."""
        for priority in sorted(self._priorities, reverse=True):
            queues = self._priorities[priority]
            queue = next(filter(is_served, queues), None)
            if queue is not None:
                tenants = queues[queue]
                tenant = next(iter(tenants))
                queues.move_to_end(queue)
                tenants.move_to_end(tenant)
                return tenants[tenant].first()
        return None
