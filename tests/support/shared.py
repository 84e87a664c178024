"""The servers of one test run."""

import contextlib
import os
from collections.abc import Iterator

import pytest

from tests.support.servers import SERVERS, Server, Unavailable


@contextlib.contextmanager
def required(name: str) -> Iterator[None]:
    """Turn `Unavailable` into a skip, or in CI into a failure."""
    try:
        yield
    except Unavailable as error:
        in_ci = os.environ.get("CI", "").strip().lower() in ("true", "1")
        (pytest.fail if in_ci else pytest.skip)(f"{name} is absent: {error}")


class SharedServers:
    """Starts each server when it is first asked for, unless the environment names one."""

    def __init__(self, urls: dict[str, str]) -> None:
        self._urls = dict(urls)
        self._started: list[Server] = []

    def url(self, name: str) -> str:
        SERVERS[name].client()
        if name not in self._urls:
            self._urls[name] = os.environ.get(f"TEST_{name.upper()}_URL", "").strip() or self._start(name)
        return self._urls[name]

    def start_all(self) -> dict[str, str]:
        for name in SERVERS:
            with contextlib.suppress(Unavailable):
                self.url(name)
        return self._urls

    def close(self) -> None:
        for server in self._started:
            server.close()

    def _start(self, name: str) -> str:
        self._started.append(SERVERS[name]())
        return self._started[-1].start().url
