import dramatiq
from dramatiq.brokers.redis import RedisBroker
from harness import URL, probe

broker = RedisBroker(url=URL)
dramatiq.set_broker(broker)
enqueue = dramatiq.actor(probe.run, actor_name="noop").send


def unfinished() -> int:
    return broker.client.hlen("dramatiq:default.msgs")
