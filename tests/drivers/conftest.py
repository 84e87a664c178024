import pytest

from django_jobs.drivers.database import DatabaseDriver
from django_jobs.drivers.memory import MemoryDriver
from django_jobs.drivers.redis import RedisDriver


@pytest.fixture
def open_driver(settings):
    """Builds drivers on a store, as its JOBS setting is now, and closes them at the end."""
    opened = []

    def open_driver(store, *, dedicated=False, **options):
        kind = {"memory": MemoryDriver, "redis": RedisDriver}.get(store.name, DatabaseDriver)
        driver = kind(settings.JOBS["default"].get("OPTIONS", {}) | options)
        opened.append(driver.dedicated() if dedicated else driver)
        return opened[-1]

    yield open_driver
    for driver in opened:
        driver.close()
