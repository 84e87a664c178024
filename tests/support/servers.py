"""Throw-away servers on loopback, from the installed binaries.

    with Postgres(durable=True) as server:
        url = create_database(server.url, "shop")
        server.kill()
        server.start()      # the same port and data

A durable server flushes every commit to disk. A fast one does not, and a fast Redis restarts empty.
"""

import atexit
import contextlib
import glob
import os
import pwd
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any, Self

import psutil

from tests.support import clients
from tests.support.addresses import HOST, address, database_settings, free_port, with_database, with_port
from tests.support.waiting import wait_until

# Where Debian, Red Hat, Homebrew and Postgres.app keep servers that are not on PATH.
_FOLDERS = [
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
    "/Applications/Postgres.app/Contents/Versions/latest/bin",
    "/opt/homebrew/opt/mariadb*/bin",
    "/opt/homebrew/bin",
    "/usr/local/sbin",
    "/usr/sbin",
    "/usr/libexec",
]


class Unavailable(Exception):
    """A server program or a client library is not installed."""


def find_program(*names: str) -> str:
    folders = os.get_exec_path()
    for pattern in _FOLDERS:
        folders += sorted(glob.glob(pattern), key=_version, reverse=True)
    for name in names:
        if path := shutil.which(name, path=os.pathsep.join(folders)):
            return path
    raise Unavailable(f"{names[0]} is not installed")


def _version(folder: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", folder)]


def execute(url: str, statement: str) -> list[tuple[Any, ...]]:
    """Run one statement on a connection of its own, outside Django and outside any transaction."""
    if url.startswith("postgres"):
        connection = Postgres.client().connect(url, connect_timeout=10)
        connection.autocommit = True
    else:
        entry = database_settings(url)
        connection = MariaDB.client().connect(
            host=entry["HOST"],
            port=entry["PORT"],
            user=entry["USER"],
            password=entry["PASSWORD"],
            database=entry["NAME"],
            connect_timeout=10,
            autocommit=True,
        )
    with contextlib.closing(connection), connection.cursor() as cursor:
        cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else []


def create_database(url: str, name: str) -> str:
    """Create an empty database on the server at `url` and return its URL."""
    execute(url, f"CREATE DATABASE {name}")
    return with_database(url, name)


def drop_database(url: str, name: str) -> None:
    execute(url, f"DROP DATABASE {name}" + (" WITH (FORCE)" if url.startswith("postgres") else ""))


class Server:
    url: str
    refuses_root = False
    stop_signal = signal.SIGTERM

    def __init__(self, *, durable: bool = False, arguments: tuple[str, ...] = ()) -> None:
        """`arguments` go last on the server's command line."""
        self.durable = durable
        self.arguments = arguments
        self.port = free_port()
        self.process: subprocess.Popen[bytes] | None = None
        self.folder = Path(tempfile.mkdtemp(prefix=f"jobs-{type(self).__name__.lower()}-"))
        self._initialised = False
        self._account: dict[str, Any] = {}
        if self.refuses_root and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        atexit.register(self.close)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def start(self) -> Self:
        """Return once the server answers. Does nothing if it is running."""
        if self.running:
            return self
        self.client()
        if not self._initialised:
            self._initialise()
            self._initialised = True
        self.process = self._spawn([*self._command(), *self.arguments])
        wait_until(self._answers, 120, f"{type(self).__name__} to start")
        return self

    def stop(self) -> None:
        """Shut down cleanly, disconnecting the clients."""
        if self.running:
            self.process.send_signal(self.stop_signal)
            self.process.wait(120)

    def kill(self) -> None:
        """SIGKILL every process of the server."""
        if not self.running:
            return
        # Stopped first, so that it forks nothing after its children are listed.
        self.process.send_signal(signal.SIGSTOP)
        children = psutil.Process(self.process.pid).children(recursive=True)
        for child in children:
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        self.process.kill()
        self.process.wait()
        wait_until(lambda: not any(map(is_alive, children)), message="the server's processes to end")

    def restart(self) -> None:
        self.stop()
        self.start()

    def close(self) -> None:
        """End the server and delete its data."""
        atexit.unregister(self.close)
        self._discard()
        shutil.rmtree(self.folder, ignore_errors=True)

    @staticmethod
    def client() -> Any:
        """The client library, or `Unavailable`."""
        raise NotImplementedError

    def _initialise(self) -> None:
        pass

    def _command(self) -> list[str]:
        raise NotImplementedError

    def _ping(self) -> None:
        execute(self.url, "SELECT 1")

    def _discard(self) -> None:
        self.kill()

    def _answers(self) -> bool:
        if not self.running:
            raise RuntimeError(f"{type(self).__name__} ended while starting:\n{self.log}")
        try:
            self._ping()
        except Exception:
            return False
        return True

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        with (self.folder / "log").open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.folder,
                # PostgreSQL on macOS does not start without a valid locale.
                env={**os.environ, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **self._account,
            )

    def _run(self, command: list[str]) -> None:
        if self._spawn(command).wait():
            raise RuntimeError(f"{command[0]} failed:\n{self.log}")


def is_alive(process: psutil.Process) -> bool:
    """False for a zombie too: in a container nothing may reap an orphan."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Postgres(Server):
    refuses_root = True
    stop_signal = signal.SIGINT

    @property
    def url(self) -> str:
        return f"postgresql://postgres@{HOST}:{self.port}/postgres"

    @staticmethod
    def client() -> Any:
        try:
            return clients.postgres()
        except ImportError as error:
            raise Unavailable(f"no PostgreSQL client library: {error}") from error

    def _program(self, name: str) -> str:
        return str(Path(find_program("postgres")).resolve().with_name(name))

    def _initialise(self) -> None:
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"]
        self._run([self._program("initdb"), "--pgdata=data", *options])

    def _command(self) -> list[str]:
        options = [f"--port={self.port}", f"--listen_addresses={HOST}", "--unix_socket_directories="]
        if not self.durable:
            options += ["--fsync=off", "--full_page_writes=off"]
        return [self._program("postgres"), "-D", "data", "--max_connections=300", *options]

    def _discard(self) -> None:
        # An immediate shutdown frees the shared memory that SIGKILL would leave behind.
        if self.running:
            self.process.send_signal(signal.SIGCONT)
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait(60)


class MariaDB(Server):
    @property
    def url(self) -> str:
        return f"mysql://root@{HOST}:{self.port}/mysql"

    @staticmethod
    def client() -> Any:
        try:
            return clients.mariadb()
        except ImportError as error:
            raise Unavailable(f"no MariaDB client library: {error}") from error

    def _options(self) -> list[str]:
        # A starting server deletes every temporary table in its tmpdir, those of other servers included.
        options = ["--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]
        return [*options, "--user=root"] if os.geteuid() == 0 else options

    def _initialise(self) -> None:
        options = ["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"]
        self._run([find_program("mariadb-install-db"), *self._options(), *options])

    def _command(self) -> list[str]:
        options = [
            f"--port={self.port}",
            f"--bind-address={HOST}",
            f"--socket={self.folder}/socket",
            "--skip-name-resolve",
            "--max-connections=300",
            # Debian's defaults, under which keys that differ only in case collide.
            "--character-set-server=utf8mb4",
            "--collation-server=utf8mb4_general_ci",
        ]
        if not self.durable:
            options += ["--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=0", "--debug-no-sync"]
        return [find_program("mariadbd"), *self._options(), *options]


class Redis(Server):
    @property
    def url(self) -> str:
        return f"redis://{HOST}:{self.port}/0"

    @staticmethod
    def client() -> Any:
        try:
            import redis
        except ImportError as error:
            raise Unavailable(f"no Redis client library: {error}") from error
        return redis

    def _command(self) -> list[str]:
        options = ["--port", str(self.port), "--bind", HOST, "--save", ""]
        if self.durable:
            options += ["--appendonly", "yes", "--appendfsync", "always"]
        return [find_program("redis-server", "valkey-server"), *options]

    def _ping(self) -> None:
        with self.client().Redis.from_url(self.url) as client:
            client.ping()


class PgBouncer(Server):
    """Transaction pooling for every database of the PostgreSQL server at `target`, a URL."""

    refuses_root = True
    client = staticmethod(Postgres.client)

    def __init__(self, target: str, *, pool_size: int = 10) -> None:
        super().__init__()
        self.target = target
        self.pool_size = pool_size
        self.url = with_port(target, self.port)

    def _initialise(self) -> None:
        host, port = address(self.target)
        entry = database_settings(self.target)
        password = f" password='{entry['PASSWORD']}'" if entry["PASSWORD"] else ""
        lines = [
            "[databases]",
            f"* = host={host} port={port} user={entry['USER']}{password}",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            f"default_pool_size = {self.pool_size}",
            "max_client_conn = 300",
            "server_login_retry = 1",
        ]
        path = self.folder / "pgbouncer.ini"
        path.write_text("\n".join(lines) + "\n")
        path.chmod(0o644)

    def _command(self) -> list[str]:
        return [find_program("pgbouncer"), "pgbouncer.ini"]

    def stop(self) -> None:
        # Its clean shutdown waits for the clients to leave, and it has no data to save.
        self.kill()


SERVERS: dict[str, type[Server]] = {"postgres": Postgres, "mariadb": MariaDB, "redis": Redis}
