"""A minimal project, with the settings of the queue under test laid over it."""

import os
from contextlib import suppress

import dj_database_url
from contenders import CONTENDERS

from harness import QUEUE, probe  # noqa: F401  (the probe is opened before any fork)

with suppress(ImportError):
    import pymysql

    # For every queue alike, since mysqlclient needs a compiler.
    pymysql.install_as_MySQLdb()

SECRET_KEY = "benchmark"
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

_database = dj_database_url.parse(os.environ["BENCH_DATABASE"])
_database["CONN_MAX_AGE"] = 0 if os.environ.get("BENCH_RECONNECT") else None
if "sqlite" in _database["ENGINE"]:
    _database["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL",
    }
DATABASES = {"default": _database}

_own = CONTENDERS[QUEUE].settings or {}
globals().update(_own)
INSTALLED_APPS = [*_own.get("INSTALLED_APPS", []), "harness"]
