"""A loopback TCP proxy that fails the way networks do."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from tests.support.addresses import HOST, free_port


@dataclass
class _Drop:
    containing: bytes
    done: threading.Event = field(default_factory=threading.Event)


@dataclass(eq=False)
class _Link:
    """One client's connection and the matching one to the server."""

    writers: list[asyncio.StreamWriter]
    drop: _Drop | None = None
    frozen: bool = False

    def cut(self) -> None:
        for writer in self.writers:
            writer.transport.abort()


class Proxy:
    """Listens on `port` from creation until `close()`. A method has taken effect when it returns."""

    def __init__(self, target_port: int, target_host: str = HOST) -> None:
        self.port = free_port()
        self.dropped = 0
        self._target = (target_host, target_port)
        self._links: set[_Link] = set()
        self._drops: list[_Drop] = []
        self._refusing = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._closing = asyncio.Event()
        listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve(listening)), daemon=True)
        self._thread.start()
        if not listening.wait(20):
            raise RuntimeError(f"The proxy could not listen on port {self.port}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def connections(self) -> int:
        return len(self._links)

    def drop_reply(self, containing: bytes = b"") -> threading.Event:
        """Let the next request with these bytes reach the server, then cut its connection at the reply.

        The event is set once that has happened. The bytes must arrive in one read, unencrypted.
        """
        drop = _Drop(containing)
        self._call(lambda: self._drops.append(drop))
        return drop.done

    def stall(self) -> None:
        """Hold all traffic, of new connections too, and close nothing, until `resume()`."""
        self._call(self._flowing.clear)

    def blackhole(self) -> None:
        """Silence the open connections for good, as a failover does. New ones work."""

        def freeze() -> None:
            for link in self._links:
                link.frozen = True

        self._call(freeze)

    def cut(self) -> None:
        """Close the open connections. New ones work."""
        self._call(self._cut)

    def refuse(self) -> None:
        """Close the open connections, and each new one at once, until `resume()`."""
        self._refusing = True
        self.cut()

    def resume(self) -> None:
        self._refusing = False
        self._call(self._flowing.set)

    def retarget(self, port: int, host: str = HOST) -> None:
        """Send new connections elsewhere. Open ones stay where they are."""
        self._target = (host, port)

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _call(self, function: Callable[[], object]) -> None:
        async def call() -> None:
            function()

        asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    def _cut(self) -> None:
        for link in self._links:
            link.cut()

    async def _serve(self, listening: threading.Event) -> None:
        self._loop = asyncio.get_running_loop()
        server = await asyncio.start_server(self._connect, HOST, self.port)
        listening.set()
        await self._closing.wait()
        server.close()
        self._cut()

    async def _connect(self, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
        link = _Link([client])
        self._links.add(link)
        try:
            with contextlib.suppress(OSError, asyncio.CancelledError):
                if not self._refusing:
                    replies, server = await asyncio.open_connection(*self._target)
                    link.writers.append(server)
                    await asyncio.gather(
                        self._relay(link, requests, server, is_request=True),
                        self._relay(link, replies, client, is_request=False),
                    )
        finally:
            link.cut()
            self._links.discard(link)

    async def _relay(
        self, link: _Link, source: asyncio.StreamReader, sink: asyncio.StreamWriter, *, is_request: bool
    ) -> None:
        with contextlib.suppress(OSError):
            while data := await source.read(1 << 16):
                await self._flowing.wait()
                if link.frozen:
                    continue
                if is_request:
                    link.drop = link.drop or self._take_drop(data)
                elif link.drop:
                    link.cut()
                    self.dropped += 1
                    link.drop.done.set()
                    return
                sink.write(data)
                await sink.drain()
        await self._flowing.wait()
        if not link.frozen:
            sink.close()

    def _take_drop(self, request: bytes) -> _Drop | None:
        for drop in self._drops:
            if drop.containing in request:
                self._drops.remove(drop)
                return drop
        return None
