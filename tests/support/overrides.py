"""Carries a test's settings to the processes it starts."""

import base64
import os
import pickle
from typing import Any

VARIABLE = "TEST_SETTINGS"


def environment(settings: dict[str, Any]) -> dict[str, str]:
    """The variables under which tests/settings.py takes these values."""
    encoded = base64.b64encode(pickle.dumps(settings)).decode()
    # Without cached bytecode, each of the many processes would compile the package again.
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return {**inherited, "DJANGO_SETTINGS_MODULE": "tests.settings", VARIABLE: encoded}


def load() -> dict[str, Any]:
    encoded = os.environ.get(VARIABLE)
    return pickle.loads(base64.b64decode(encoded)) if encoded else {}
