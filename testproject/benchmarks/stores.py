"""Empty stores on throw-away servers. SQL servers sync every commit; Redis runs as it ships, without AOF."""

from contextlib import ExitStack
from functools import cache
from itertools import count
from pathlib import Path

from tests.support import servers
from tests.support.addresses import with_database

STORES = ("postgres", "redis", "sqlite", "mariadb")
_REDIS_DATABASES = 16


class Stores:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder = folder
        self._numbers = count(1)
        self._server = cache(
            lambda name: cleanup.enter_context(servers.SERVERS[name](durable=name != "redis"))
        )

    def create(self, store: str) -> str:
        number = next(self._numbers)
        if store == "sqlite":
            return f"sqlite:///{self.folder / f'{number}.sqlite3'}"
        if store == "redis":
            return with_database(self._server(store).url, str(number % _REDIS_DATABASES))
        return servers.create_database(self._server(store).url, f"bench{number}")

    def drop(self, url: str) -> None:
        """So that no vacuum or purge of one trial runs during the next."""
        scheme, name = url.partition(":")[0], url.rpartition("/")[2]
        if scheme == "sqlite":
            for file in self.folder.glob(f"{name}*"):
                file.unlink()
        elif scheme == "redis":
            with servers.Redis.client().Redis.from_url(url, socket_timeout=120) as client:
                client.flushdb()
        else:
            servers.drop_database(self._server("mariadb" if scheme == "mysql" else "postgres").url, name)
