import pytest

from django_jobs import signals


@pytest.fixture
def listen():
    """`listen("worker_error")` is a list that gets the arguments of each such signal in this process."""
    connected = []

    def connect(name):
        heard = []
        connected.append((getattr(signals, name), lambda **named: heard.append(named)))
        connected[-1][0].connect(connected[-1][1])
        return heard

    yield connect
    for signal, receiver in connected:
        signal.disconnect(receiver)
