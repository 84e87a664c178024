"""The fixtures keep their own promises."""

import asyncio
import contextlib
import socket
import threading
from http.client import HTTPConnection

import pytest
import redis
from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.test import TestCase

from tests.app.models import Customer, Order
from tests.support import wait_until
from tests.support.proxy import Proxy
from tests.support.servers import execute, is_alive

COUNT = ("shell", "-v0", "-c", "from tests.app.models import Customer; print(Customer.objects.count())")


@pytest.mark.parametrize("run", [1, 2])
def test_a_store_starts_empty_and_is_the_default_database_in_every_thread(store, run):
    vendor = {"postgres": "postgresql", "mariadb": "mysql"}.get(store.name, "sqlite")
    assert not Customer.objects.exists()
    with transaction.atomic():
        Order.objects.create(customer=Customer.objects.create())
    assert asyncio.run(sync_to_async(lambda: (connection.vendor, Order.objects.count()))()) == (vendor, 1)


def test_the_admin_client_uses_the_store(admin_client, store):
    assert admin_client.get("/admin/auth/user/").context["cl"].result_count == 1
    assert not connection.in_atomic_block


@pytest.mark.stores("postgres", "memory")
def test_the_live_server_uses_the_store(live_server, store, admin_client):
    cookie = f"sessionid={admin_client.cookies['sessionid'].value}"
    with contextlib.closing(HTTPConnection(live_server.thread.host, live_server.thread.port)) as http:
        http.request("GET", "/admin/", headers={"Cookie": cookie})
        assert http.getresponse().status == 200


@pytest.mark.stores("postgres")
def test_a_pool_and_a_second_database_can_be_added(store):
    store.add_database("other")
    Customer.objects.using("other").create()
    assert not Customer.objects.exists()
    if connection.Database.__name__ == "psycopg":
        store.configure_database(OPTIONS={"pool": True})
        assert not Customer.objects.exists()
        assert connection.pool


def test_the_plain_db_fixture_still_wraps_a_transaction(db):
    assert connection.in_atomic_block
    assert not Customer.objects.exists()


class TestPlainTestCase(TestCase):
    def test_it_has_a_database(self):
        assert Customer.objects.create().pk


@pytest.mark.stores("postgres")
def test_subprocesses_follow_the_route_while_the_test_stays_direct(store):
    store.pgbouncer()
    Customer.objects.create()
    assert store.manage(*COUNT, check=True).stdout == "1\n"
    store.proxy().refuse()
    assert "OperationalError" in store.manage(*COUNT).stderr
    assert Customer.objects.count() == 1


@pytest.mark.stores("sqlite")
def test_closing_a_process_ends_its_children(store, ledger):
    code = (
        "import subprocess; from tests.support.ledger import record;"
        "child = subprocess.Popen(['sleep', '60'], start_new_session=True); record('up'); child.wait()"
    )
    process = store.spawn("shell", "-c", code)
    assert ledger.wait("up")[0]["pid"] == process.pid
    (child,) = process.children()
    process.close()
    assert not is_alive(child)


def test_a_private_server_keeps_its_data_through_a_kill(private_store):
    server = private_store.server
    if private_store.name == "redis":
        private_store.redis().set("kept", 1)
    else:
        Customer.objects.create()
    server.kill()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", server.port))
    server.start()
    if private_store.name == "redis":
        assert private_store.redis().get("kept") == b"1"
    else:
        assert execute(private_store.url, "SELECT COUNT(*) FROM app_customer") == [(1,)]


@pytest.mark.stores("redis")
class TestProxy:
    @pytest.fixture
    def proxy(self, store):
        return store.proxy(here=True)

    @pytest.fixture
    def client(self, proxy, settings):
        with redis.Redis.from_url(settings.JOBS["default"]["OPTIONS"]["URL"]) as client:
            client.ping()
            yield client

    def test_a_request_whose_reply_is_dropped_still_ran(self, store, proxy, client):
        dropped = proxy.drop_reply(b"INCR")
        assert client.get(store.prefix) is None
        with pytest.raises(redis.ConnectionError):
            client.incr(store.prefix)
        assert dropped.wait(10)
        assert client.incr(store.prefix) == 2

    def test_a_stall_holds_requests_until_it_ends(self, store, proxy, client):
        proxy.stall()
        thread = threading.Thread(target=client.incr, args=[store.prefix])
        thread.start()
        thread.join(0.1)
        assert store.redis().get(store.prefix) is None
        proxy.resume()
        thread.join()
        assert client.get(store.prefix) == b"1"

    def test_a_blackhole_silences_only_open_connections(self, proxy):
        with socket.create_connection(("127.0.0.1", proxy.port), timeout=0.1) as old:
            wait_until(lambda: proxy.connections)
            proxy.blackhole()
            old.sendall(b"PING\r\n")
            with pytest.raises(TimeoutError):
                old.recv(1)
        with socket.create_connection(("127.0.0.1", proxy.port)) as new:
            new.sendall(b"PING\r\n")
            assert new.recv(1)

    def test_new_connections_follow_a_retarget(self, proxy, client):
        with Proxy(proxy.port) as elsewhere:
            elsewhere.refuse()
            proxy.retarget(elsewhere.port)
            assert client.ping()
            proxy.cut()
            with pytest.raises(redis.ConnectionError):
                client.ping()
