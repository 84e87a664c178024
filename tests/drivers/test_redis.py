import pytest
from django.core.cache import caches

from django_jobs.drivers import Gate, Outcome, Query
from django_jobs.drivers.redis import RedisDriver
from django_jobs.exceptions import ConfigurationError, StoreError
from django_jobs.states import State
from django_jobs.testing.contract.base import HOUR, claim, ids, new_job
from tests.support.addresses import HOST, address
from tests.support.servers import Redis

pytestmark = pytest.mark.stores("redis")

LOCAL = {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}


def django_redis(location, **options):
    return {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": location, "OPTIONS": options}


def builtin(location):
    return {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": location}


@pytest.mark.parametrize(
    "pool", [{}, {"decode_responses": True}, {"protocol": 3, "max_connections": 1}], ids=str
)
def test_a_cache_alias_reaches_the_same_jobs_as_its_url(store, open_driver, settings, monkeypatch, pool):
    # django-redis keeps one pool for each URL, whatever its options.
    monkeypatch.setattr("django_redis.pool.ConnectionFactory._pools", {})
    settings.CACHES = {"default": LOCAL, "jobs": django_redis(store.url, CONNECTION_POOL_KWARGS=pool)}
    driver, listener = (open_driver(store, dedicated=each, URL=None, CACHE="jobs") for each in (False, True))
    assert caches["jobs"].client.get_client().connection_pool.connection_kwargs.get(
        "decode_responses"
    ) == pool.get("decode_responses")
    driver.verify()
    assert (listener.wait(None, 20), listener.wait(None, 0)) == (True, False)
    job = new_job(queue="é", tenant="\N{SUSHI}")
    driver.enqueue([job])
    assert listener.wait(["é"], 20) is True
    [claimed] = claim(driver)
    assert (claimed.id, claimed.tenant) == (job.id, job.tenant)
    assert open_driver(store).get([job.id]) == [claimed]


class Sentinel(Redis):
    """Watches the server at `target`, a URL, under the name "main"."""

    def __init__(self, target):
        super().__init__(arguments=("--sentinel",))
        host, port = address(target)
        (self.folder / "sentinel.conf").write_text(f"sentinel monitor main {host} {port} 1\n")

    def _command(self):
        program, *options = super()._command()
        return [program, str(self.folder / "sentinel.conf"), *options]


def test_a_cache_alias_may_find_its_server_through_sentinel(private_store, open_driver, settings):
    with Sentinel(private_store.server.url) as sentinel:
        settings.DJANGO_REDIS_CONNECTION_FACTORY = "django_redis.pool.SentinelConnectionFactory"
        cache = django_redis(
            "redis://main/0",
            CLIENT_CLASS="django_redis.client.SentinelClient",
            SENTINELS=[(HOST, sentinel.port)],
        )
        settings.CACHES = {"default": LOCAL, "jobs": cache}
        listener = open_driver(private_store, dedicated=True, URL=None, CACHE="jobs")
        assert listener.wait(None, 20) is True
        job = new_job()
        open_driver(private_store, URL=None, CACHE="jobs").enqueue([job])
        assert listener.wait(None, 20) is True
    assert ids(claim(open_driver(private_store))) == [job.id]


@pytest.mark.filterwarnings("error::DeprecationWarning")
def test_a_connection_is_asked_for_as_the_installed_redis_py_wants(store, open_driver):
    assert open_driver(store).count(Query()) == 0


def test_caches_whose_clear_would_erase_the_jobs_are_named(store, settings):
    server = store.url.rpartition("/")[0]
    settings.CACHES = {
        "default": LOCAL,
        "jobs": django_redis(f"{server}/0"),
        "same": builtin(server.replace("127.0.0.1", "localhost")),
        "listed": django_redis([f"{server}/3", f"{server}?db=0"]),
        "apart": builtin(f"{server}/1"),
    }
    assert RedisDriver({"CACHE": "jobs"}).cache_conflicts() == ["same", "listed"]
    assert RedisDriver({"URL": f"{server}/0"}).cache_conflicts() == ["jobs", "same", "listed"]
    assert RedisDriver({"URL": f"{server}/2"}).cache_conflicts() == []


def test_a_caches_password_may_hold_a_semicolon(store, settings):
    server = store.url.rpartition("/")[0]
    location = server.replace("://", "://:12;34@")
    settings.CACHES = {
        "default": builtin(f"{server}/1;{server}/5"),
        "jobs": django_redis(f"{location}/5,{location}/6"),
    }
    driver = RedisDriver({"CACHE": "jobs"})
    assert str(driver) == f"Redis at {server.removeprefix('redis://')}, database 5"
    assert driver.cache_conflicts() == ["default"]


def test_an_alias_that_the_site_uses_too_is_a_conflict(store, settings):
    settings.CACHES = {"default": django_redis(store.url)}
    assert RedisDriver({"CACHE": "default"}).cache_conflicts() == ["default"]
    settings.CACHES = {"default": LOCAL, "sessions": django_redis(store.url)}
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.cache"
    settings.SESSION_CACHE_ALIAS = "sessions"
    assert RedisDriver({"CACHE": "sessions"}).cache_conflicts() == ["sessions"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a server"),
        ({"CACHE": "absent"}, "not in CACHES"),
        ({"CACHE": "default"}, "must use django_redis"),
        ({"URL": "just words"}, "cannot be read"),
        ({"url": "x"}, "no option 'url'"),
    ],
)
def test_bad_options_are_explained(options, message, monkeypatch):
    monkeypatch.delenv("REDIS_URL", raising=False)
    with pytest.raises(ConfigurationError, match=message):
        RedisDriver(options)


def test_eviction_and_a_missing_log_are_warned_of(private_store, open_driver):
    driver, server = open_driver(private_store), private_store.redis()
    assert driver.warnings() == []
    server.config_set("maxmemory-policy", "allkeys-lru", "appendonly", "no")
    eviction, log = driver.warnings()
    assert "Set it to noeviction" in eviction
    assert "Set appendonly to yes" in log


def test_a_full_server_refuses_new_jobs_and_still_drains(private_store, open_driver):
    driver, server = open_driver(private_store), private_store.redis()
    jobs = [new_job(key=str(n), key_until="finished") for n in range(3)]
    driver.enqueue(jobs)
    server.config_set("maxmemory-policy", "noeviction", "maxmemory", 1)
    for refused in [new_job()], [new_job(delay=HOUR)], [new_job() for _ in range(1500)]:
        with pytest.raises(StoreError, match="is full"):
            driver.enqueue(refused)
    driver.verify()
    driver.promote()
    driver.presence.announce("worker", "{}", HOUR)
    claimed = claim(driver)
    driver.heartbeat(["worker"], HOUR)
    assert driver.limits.acquire(claimed[0], Gate("g", 1), None, True)
    assert len(driver.held("worker")) == len(driver.get(ids(jobs))) == 3
    assert list(driver.settle([Outcome(job, State.SUCCEEDED, result="1") for job in claimed])) == ids(jobs)
    assert (sum(driver.prune(State.SUCCEEDED, 0)), driver.count(Query())) == (3, 0)


def test_no_key_expires_and_none_outlives_the_jobs(store, open_driver):
    driver, server = open_driver(store), store.redis()
    group = new_job().id
    first = new_job(group_id=group, tenant="t")
    driver.enqueue(
        [first, new_job(group_id=group, parents=[first.id]), new_job(key="k", key_until="deleted")]
    )
    while claimed := claim(driver):
        driver.limits.acquire(claimed[0], Gate("g", 1), HOUR, True)
        assert {server.ttl(key) for key in server.keys(f"{store.prefix}*")} == {-1}
        driver.settle([Outcome(job, State.SUCCEEDED, result="1") for job in claimed])
    assert sum(driver.prune(State.SUCCEEDED, 0)) == 3
    assert server.keys(f"{store.prefix}*") == [f"{store.prefix}format".encode()]


def test_an_id_whose_record_is_gone_holds_nothing_up(store, open_driver):
    driver = open_driver(store)
    lost, kept = new_job(key="k", key_until="finished"), new_job()
    driver.enqueue([lost, kept])
    store.redis().hdel(f"{store.prefix}records", lost.id)
    assert ids(claim(driver)) == driver.find(Query(), 10) == [kept.id]
    assert driver.enqueue([new_job(key="k", key_until="finished")]) == {}


def test_flushed_scripts_and_a_crash_lose_nothing_that_was_persisted(private_store, open_driver):
    driver = open_driver(private_store, dedicated=True)
    jobs = [new_job() for _ in range(1500)]
    driver.enqueue(jobs[:2])
    private_store.redis().script_flush()
    driver.enqueue(jobs[2:])
    before = claim(driver, 10)
    private_store.server.kill()
    with pytest.raises(StoreError):
        claim(driver)
    private_store.server.start()
    claimed = before + claim(driver, len(jobs))
    assert list(driver.settle([Outcome(job, State.SUCCEEDED) for job in claimed])) == ids(jobs)
