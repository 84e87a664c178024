"""Job ids, claim tokens and key digests. All are made by the caller, so a store call can be repeated."""

import hashlib
import os
import threading
import time
import uuid

_lock = threading.Lock()
_last_tick = 0


def new_id() -> str:
    """A UUIDv7 that sorts after every earlier one from this process."""
    global _last_tick
    with _lock:
        # Milliseconds, then a 12-bit counter.
        _last_tick = tick = max(_last_tick + 1, time.time_ns() // 1_000_000 << 12)
    head = f"{tick:015x}"
    tail = os.urandom(8).hex()
    return f"{head[:8]}-{head[8:12]}-7{head[12:]}-{'89ab'[int(tail[0], 16) & 3]}{tail[1:4]}-{tail[4:]}"


def parse_id(text: object) -> str | None:
    """The stored spelling of an id, or None if `text` cannot be one."""
    try:
        return str(uuid.UUID(str(text).strip()))
    except ValueError:
        return None


def new_token() -> str:
    return os.urandom(12).hex()


def digest(*parts: str) -> str:
    """32 hex digits that stand for exact text, whatever the store's collation or index limit."""
    return hashlib.blake2b("\0".join(parts).encode(errors="surrogatepass"), digest_size=16).hexdigest()


def lane_of(tenant: str | None) -> int:
    """A tenant's place in the rotation. Jobs without a tenant share lane 0."""
    return 0 if tenant is None else int(digest(tenant)[:15], 16) + 1
