"""The job, which is the same for every queue. It appends its number and the time to a file, unsynced."""

import os
import struct
import time
from typing import Any

RECORD = struct.Struct("qd")
ACCOUNTS = 1000

_path = os.environ.get("BENCH_PROBE")
_file = os.open(_path, os.O_WRONLY | os.O_APPEND) if _path else -1


def payload(number: int) -> dict[str, Any]:
    return {"n": number, "to": "user@example.com", "template": "welcome", "tags": ["a", "b"]}


def run(data: dict[str, Any]) -> None:
    os.write(_file, RECORD.pack(data["n"], time.monotonic()))
    if "sleep" in data:
        time.sleep(data["sleep"])
    elif "row" in data:
        from harness.models import Account

        account = Account.objects.get(pk=data["n"] % ACCOUNTS + 1)
        account.balance += 1
        account.save()
