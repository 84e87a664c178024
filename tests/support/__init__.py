"""Servers, processes and probes for the tests. tests/conftest.py explains how they fit together."""

from tests.support.waiting import wait_until

__all__ = ["wait_until"]
