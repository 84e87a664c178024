"""Reads JSON Lines or a JSON array, a value at a time, knowing the line that each is on."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, TextIO

from django_jobs.exceptions import InvalidJob

_NOT_SPACE = re.compile(r"[^\s\ufeff]")  # files that were joined have a byte-order mark each
# How errors="surrogateescape" hands on bytes that are not UTF-8.
_UNDECODED = re.compile("[\udc80-\udcff]")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise InvalidJob(f"{Counter(name for name, _ in pairs).most_common(1)[0][0]!r} is given twice.")
    return fields


_decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)


def parse(text: str, what: str) -> Any:
    """One value, from a command line."""
    try:
        value, end = _decode(text := text.strip(), 0)
        if end < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
    except json.JSONDecodeError as error:
        raise InvalidJob(
            f"{what} is not valid JSON: {error.msg.removesuffix(' at')} at character {error.pos + 1}. JSON "
            """needs double quotes, so put single ones around it all: '{"user_id": 1}'."""
        ) from None
    return value


class JobFile:
    def __init__(self, file: TextIO, longest: int) -> None:
        """It holds at most twice `longest` characters, which is the most that one value may have."""
        self.line = 1  # where the latest value, or what is wrong, starts
        self.consumed = 0
        self._file = file
        self._longest = longest
        self._text = ""
        self._at = 0
        self._is_read = False
        self._line_at = 1
        self._dropped_columns = 0  # of the line that `_text` starts in

    def __iter__(self) -> Iterator[Any]:
        if self._peek() == "[":
            yield from self._array()
        else:
            while self._peek():
                yield self._value()

    def _array(self) -> Iterator[Any]:
        self._move_to(self._at + 1)
        while (following := self._peek()) != "]":
            if not following:
                raise InvalidJob("The file ends before the ] that closes its array.")
            yield self._value()
            if (following := self._peek()) == ",":
                self._move_to(self._at + 1)
            elif following not in ("]", ""):
                raise InvalidJob("A comma is missing before this job.")
        self._move_to(self._at + 1)
        if self._peek():
            raise InvalidJob("There is more after the array. Write one array, or one object a line.")

    def _value(self) -> Any:
        too_long = InvalidJob(f"This job has over {self._longest:,} characters, or is never closed.")
        try:
            value, end = _decode(self._text, self._at)
        except json.JSONDecodeError as error:
            self._refuse_undecoded(error.pos + 1)
            is_cut = error.pos - self._at > self._longest // 2 or error.msg.startswith("Unterminated")
            if is_cut and not self._is_read:
                raise too_long from None
            line = self.line + self._text.count("\n", self._at, error.pos)
            column = error.colno + (self._dropped_columns if error.lineno == 1 else 0)
            where = f"column {column}" if line == self.line else f"line {line}, column {column}"
            raise InvalidJob(f"This is not valid JSON: {error.msg.removesuffix(' at')} at {where}.") from None
        if end - self._at > self._longest:
            raise too_long
        self._refuse_undecoded(end)
        self._move_to(end)
        return value

    def _refuse_undecoded(self, end: int) -> None:
        if _UNDECODED.search(self._text, self._at, end) or self._text.find("\0", self._at, end) >= 0:
            raise InvalidJob("This is not UTF-8 text. Save the file as UTF-8.")

    def _peek(self) -> str:
        """Skip white space, and return the next character: none at the end of the file."""
        while True:
            found = _NOT_SPACE.search(self._text, self._at)
            self._move_to(found.start() if found else len(self._text))
            if self._is_read or len(self._text) - self._at > self._longest:
                self.line = self._line_at
                return found[0] if found else ""
            line_start = self._text.rfind("\n", 0, self._at) + 1
            self._dropped_columns = self._at - line_start + (0 if line_start else self._dropped_columns)
            more = self._file.read(self._longest)
            self._text, self._at, self._is_read = self._text[self._at :] + more, 0, not more

    def _move_to(self, place: int) -> None:
        self._line_at += self._text.count("\n", self._at, place)
        self.consumed += place - self._at
        self._at = place


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        return _decoder.raw_decode(text, start)
    except RecursionError:
        raise InvalidJob("The JSON is nested too deeply.") from None
    except (json.JSONDecodeError, InvalidJob):
        raise
    except ValueError:
        raise InvalidJob("A number has too many digits.") from None
