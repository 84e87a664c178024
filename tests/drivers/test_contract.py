import pytest

from django_jobs.testing import contract


@pytest.mark.stores("memory", "sqlite", "postgres", "mariadb", "redis")
class TestContract(contract.DriverTests):
    @pytest.fixture(autouse=True)
    def _use(self, store, open_driver):
        self.make_driver = lambda: open_driver(store)


@pytest.mark.stores("sqlite", "postgres", "mariadb")
class TestAWorkersOwnConnection(contract.Claims, contract.Settling):
    """The statements are the same as above, so this repeats only the worker's own loop."""

    @pytest.fixture(autouse=True)
    def _use(self, store, open_driver):
        self.make_driver = lambda: open_driver(store, dedicated=True)
