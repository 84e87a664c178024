"""Each measure is a function of a rig and the chosen (store, queue) pairs, and yields results."""

from collections.abc import Sequence
from typing import NamedTuple

from contenders import OURS

Targets = Sequence[tuple[str, str]]


class Result(NamedTuple):
    measure: str  # with its unit
    store: str
    queue: str
    variant: str
    value: float


def our_stores(targets: Targets) -> list[str]:
    return [store for store, queue in targets if queue == OURS]
