"""Runs a command in a process group that cannot outlive the call, or this process."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

TAIL_BYTES = 8192

# The worker kills its own process two seconds after it asks a job to stop.
_GRACE = 1
_LOOK_EVERY = 0.05
_CHUNK = 65_536
# As much as a pipe can hold. A process that left the group could write for ever.
_LAST_CHUNKS = 16

# Its input ends when this process does, however that happens.
_WATCHER = "trap '' HUP INT QUIT TERM USR1 USR2 TSTP TTIN TTOU; echo; read -r line; kill -s KILL 0"
_lifelines: set[IO[bytes]] = set()


@dataclass(frozen=True, slots=True)
class Ending:
    code: int  # minus the signal's number, if one killed it
    output: str
    was_stopped: bool


def run(argv: Sequence[str], env: Mapping[str, str] | None, must_stop: Callable[[], bool]) -> Ending:
    """When `must_stop()` turns true the group gets SIGTERM, and a second later SIGKILL."""
    with (
        _watched_group() as group,
        subprocess.Popen(
            argv,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=group,
        ) as process,
        selectors.DefaultSelector() as selector,
    ):
        tail = _Tail(process, selector)
        try:
            was_stopped = not tail.follow(until=must_stop)
            if was_stopped:
                _signal(group, signal.SIGTERM)
                deadline = time.monotonic() + _GRACE
                tail.follow(until=lambda: time.monotonic() > deadline, to_its_end=True)
        finally:
            _signal(group, signal.SIGKILL)
            process.kill()  # it may have left the group
        return Ending(process.wait(), tail.finish(), was_stopped)


class _Tail:
    """The end of a process's output."""

    def __init__(self, process: subprocess.Popen[bytes], selector: selectors.BaseSelector) -> None:
        assert process.stdout
        self._process = process
        self._selector = selector
        self._pipe = selector.register(process.stdout, selectors.EVENT_READ).fd
        self._is_open = True
        self._kept = b""
        self._total = 0

    def follow(self, until: Callable[[], bool], to_its_end: bool = False) -> bool:
        """Whether the process exited first. With `to_its_end`, so must its children that share the output."""
        while self._process.poll() is None or (to_its_end and self._is_open):
            if until():
                return False
            if self._is_open:
                self._read(_LOOK_EVERY)
            else:
                with suppress(subprocess.TimeoutExpired):
                    self._process.wait(_LOOK_EVERY)
        return True

    def finish(self) -> str:
        for _ in range(_LAST_CHUNKS):
            if not (self._is_open and self._read(0)):
                break
        cut = self._total - len(self._kept)
        return (f"[... {cut:,} bytes cut ...]\n" if cut else "") + self._kept.decode(errors="replace")

    def _read(self, timeout: float) -> bool:
        if not self._selector.select(timeout):
            return False
        chunk = os.read(self._pipe, _CHUNK)
        self._is_open = bool(chunk)
        self._kept = (self._kept + chunk[-TAIL_BYTES:])[-TAIL_BYTES:]
        self._total += len(chunk)
        return True


@contextmanager
def _watched_group() -> Iterator[int]:
    """The watcher leads the group and is reaped last, so the group's id is never someone else's."""
    with subprocess.Popen(
        ["/bin/sh", "-c", _WATCHER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, process_group=0
    ) as watcher:
        assert watcher.stdin and watcher.stdout
        _lifelines.add(watcher.stdin)
        try:
            watcher.stdout.read(1)  # from here on it ignores signals
            yield watcher.pid
        finally:
            _lifelines.discard(watcher.stdin)
            _signal(watcher.pid, signal.SIGKILL)


def _signal(group: int, number: int) -> None:
    # macOS refuses to signal a group of zombies.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def _drop_lifelines() -> None:
    """Another job's forked child would keep the watchers waiting after this process has died."""
    while _lifelines:
        _lifelines.pop().close()


if os.name == "posix":
    os.register_at_fork(after_in_child=_drop_lifelines)
