from tests.dispatching.support import isolated  # noqa: F401
