"""Store URLs, and what Django and the client libraries make of them."""

import random
import socket
from typing import Any
from urllib.parse import unquote, urlsplit

HOST = "127.0.0.1"
_STANDARD_PORTS = {"postgres": 5432, "postgresql": 5432, "mysql": 3306, "mariadb": 3306, "redis": 6379}


def free_port() -> int:
    # Below the ephemeral range, where no outgoing connection takes the port while its server is down.
    while True:
        port = random.SystemRandom().randrange(12_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
        return port


def address(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    return parts.hostname or HOST, parts.port or _STANDARD_PORTS[parts.scheme]


def with_port(url: str, port: int) -> str:
    """The same store, reached through another loopback port."""
    parts = urlsplit(url)
    credentials, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{credentials}{at}{HOST}:{port}").geturl()


def with_database(url: str, name: str) -> str:
    return urlsplit(url)._replace(path=f"/{name}").geturl()


def database_settings(url: str) -> dict[str, Any]:
    """An entry for DATABASES, from a PostgreSQL or MariaDB URL."""
    parts = urlsplit(url)
    host, port = address(url)
    return {
        "ENGINE": "django.db.backends." + ("postgresql" if parts.scheme.startswith("postgres") else "mysql"),
        "NAME": parts.path.lstrip("/"),
        "USER": unquote(parts.username or ""),
        "PASSWORD": unquote(parts.password or ""),
        "HOST": host,
        "PORT": port,
    }
