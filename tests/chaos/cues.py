"""How the processes of a run signal to each other, apart from the queue and from the large ledger."""

import os
from pathlib import Path

from tests.support import ledger


def current() -> ledger.Ledger:
    return ledger.Ledger(_path("cues.jsonl"))


def give(name: str) -> None:
    _path(f"{name}.cue").touch()


def is_given(name: str) -> bool:
    return _path(f"{name}.cue").exists()


def _path(name: str) -> Path:
    return Path(os.environ[ledger.VARIABLE]).with_name(name)
