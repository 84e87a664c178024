"""Chooses the database client libraries, for Django and for the test servers alike."""

import importlib
import os
import sys
from importlib.util import find_spec
from types import ModuleType

LIBRARIES = {
    "TEST_POSTGRES_CLIENT": ("psycopg", "psycopg2"),
    "TEST_MARIADB_CLIENT": ("mysqlclient", "pymysql"),
}


def choose() -> None:
    """Call before Django loads a database backend."""
    if _requested("TEST_POSTGRES_CLIENT") == "psycopg2":
        # Django takes psycopg 3 whenever it can be imported.
        sys.modules["psycopg"] = None
    requested = _requested("TEST_MARIADB_CLIENT")
    if requested == "pymysql" or (not requested and not _installed("MySQLdb")):
        if _installed("pymysql"):
            importlib.import_module("pymysql").install_as_MySQLdb()
        else:
            sys.modules["MySQLdb"] = None


def postgres() -> ModuleType:
    choose()
    return importlib.import_module("psycopg" if _installed("psycopg") else "psycopg2")


def mariadb() -> ModuleType:
    choose()
    return importlib.import_module("MySQLdb")


def _requested(variable: str) -> str:
    name = os.environ.get(variable, "").strip().lower()
    if name and name not in LIBRARIES[variable]:
        raise ValueError(f"{variable} is {name!r}; use {' or '.join(LIBRARIES[variable])}.")
    return name


def _installed(module: str) -> bool:
    if module in sys.modules:
        return sys.modules[module] is not None
    return find_spec(module) is not None
