import queue
from contextlib import suppress


class Bell:
    """Wakes one waiting thread. Unlike an Event it takes no lock, so a signal handler may ring it."""

    def __init__(self) -> None:
        self._rings: queue.SimpleQueue[None] = queue.SimpleQueue()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, timeout: float) -> None:
        with suppress(queue.Empty):
            self._rings.get(timeout=max(timeout, 0))
