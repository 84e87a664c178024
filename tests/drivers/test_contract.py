import pytest

from django_jobs.testing.contract import DriverTests


@pytest.mark.stores("memory", "sqlite", "postgres", "mariadb", "redis")
class TestContract(DriverTests):
    @pytest.fixture(autouse=True)
    def _use(self, store, open_driver):
        self.make_driver = lambda: open_driver(store)


@pytest.mark.stores("sqlite", "postgres", "mariadb")
class TestContractOnAWorkersOwnConnection(DriverTests):
    @pytest.fixture(autouse=True)
    def _use(self, store, open_driver):
        self.make_driver = lambda: open_driver(store, dedicated=True)
