"""Reads the README and the docs."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


class Fence(NamedTuple):
    language: str
    text: str
    line: int

    @property
    def file(self):
        """The file that its first line names, as in `# shop/jobs.py`."""
        found = re.match(r"# ([\w/]+\.py)\b", self.text)
        return found and found[1]


def fences(page):
    text = page.read_text()
    return [
        Fence(found[1], found[2], text.count("\n", 0, found.start(2)) + 1)
        for found in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    ]
