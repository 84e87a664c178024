"""Points Django's connections at other databases while it runs, and keeps migrated ones ready."""

import contextlib
import copy
import shutil
import threading
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asgiref.local import Local
from django.apps import apps
from django.core.management import call_command
from django.db import Error, connection, connections, transaction
from django.db.backends.signals import connection_created

from tests.support.addresses import database_settings
from tests.support.servers import create_database, drop_database

# Filled by `migrate`, and slow to fill again.
_KEPT_TABLES = {"django_migrations", "django_content_type", "auth_permission"}


@contextlib.contextmanager
def using_databases(databases: dict[str, dict[str, Any]]) -> Iterator[None]:
    """Inside, every thread's `connections` follow `databases`. What they opened is closed at the end."""
    opened = weakref.WeakSet()

    def remember(connection: Any, **kwargs: Any) -> None:
        # A listener outlives its worker by a moment and closes its own. Closing it from here could segfault.
        if threading.current_thread().name != "jobs-listener":
            opened.add(connection)

    previous = connections.settings, connections._connections
    connections.settings = connections.configure_settings(copy.deepcopy(databases))
    # A new Local, because long-lived threads such as asgiref's hold connections in the old one.
    connections._connections = Local(connections.thread_critical)
    connection_created.connect(remember)
    _forget_content_types()
    try:
        yield
    finally:
        connection_created.disconnect(remember)
        wrappers = list(opened)
        for wrapper in wrappers:
            wrapper.inc_thread_sharing()
            with contextlib.suppress(Error):
                wrapper.close()
        for wrapper in wrappers:
            if wrapper.alias in getattr(wrapper, "_connection_pools", ()):
                wrapper.close_pool()
        connections.settings, connections._connections = previous
        _forget_content_types()


def _forget_content_types() -> None:
    apps.get_model("contenttypes.ContentType").objects.clear_cache()


def _migrate() -> None:
    call_command("migrate", verbosity=0, skip_checks=True)


class SQLiteTemplate:
    """Migrated once and copied for each test, so that each starts in the stock journal mode."""

    def __init__(self, path: Path) -> None:
        self.path = path
        unsynced = {"OPTIONS": {"init_command": "PRAGMA synchronous=OFF"}}
        with using_databases({"default": self._settings(path) | unsynced}):
            _migrate()

    def copy(self, path: Path) -> dict[str, Any]:
        shutil.copyfile(self.path, path)
        return self._settings(path)

    @staticmethod
    def _settings(path: Path) -> dict[str, Any]:
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(path)}


class ServerDatabase:
    """A migrated database of this process's own on a PostgreSQL or MariaDB server."""

    def __init__(self, server_url: str) -> None:
        self._server_url = server_url
        self._name = f"jobs_test_{uuid.uuid4().hex[:12]}"
        self.url = create_database(server_url, self._name)
        self._initial_rows = {}
        with using_databases({"default": database_settings(self.url)}), connection.cursor() as cursor:
            _migrate()
            for table in set(connection.introspection.table_names()) - _KEPT_TABLES:
                quoted = connection.ops.quote_name(table)
                cursor.execute(f"SELECT * FROM {quoted}")
                self._initial_rows[quoted] = cursor.fetchall()

    def empty(self) -> None:
        """Go back to what `migrate` left. This database must be the default alias."""
        with connection.constraint_checks_disabled(), transaction.atomic(), connection.cursor() as cursor:
            for table, rows in self._initial_rows.items():
                cursor.execute(f"DELETE FROM {table}")
                for row in rows:
                    cursor.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)

    def drop(self) -> None:
        drop_database(self._server_url, self._name)
