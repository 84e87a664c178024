"""Assembles a Lua script from its file and the libraries that its "-- uses:" line names."""

import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from django_jobs.drivers.base import FORMAT_VERSION
from django_jobs.drivers.limits import REVIEW_INTERVAL

BATCH = 1000  # items to a script, so that none holds Redis up for long

_CONSTANTS = f"local FORMAT_VERSION, REVIEW_INTERVAL, BATCH = {FORMAT_VERSION}, {REVIEW_INTERVAL}, {BATCH}"


class Script(NamedTuple):
    source: bytes
    sha: bytes


@cache
def script(name: str) -> Script:
    flags, body = _read(name).split("\n", 1)
    libraries = {"base": _read("lib/base")}
    _add_libraries(body, libraries)
    source = "\n".join([flags, _CONSTANTS, *libraries.values(), body]).encode()
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode())


def _read(name: str) -> str:
    return (files(__package__) / f"lua/{name}.lua").read_text(encoding="utf-8")


def _add_libraries(source: str, libraries: dict[str, str]) -> None:
    for names in re.findall(r"^-- uses: (.+)$", source, re.MULTILINE):
        for name in names.split():
            if name not in libraries:
                library = _read(f"lib/{name}")
                _add_libraries(library, libraries)
                libraries[name] = library
