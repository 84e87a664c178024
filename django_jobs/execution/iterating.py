"""`job.iterate()`: a loop that a rerun takes up where it stopped."""

import time
from collections.abc import AsyncIterator, Iterable, Iterator, Sized
from itertools import islice
from typing import Any, Generic, TypeVar

from asgiref.sync import sync_to_async
from django.db.models import QuerySet
from django.db.models.query import ModelIterable

from django_jobs.exceptions import InvalidJob
from django_jobs.execution import saving
from django_jobs.execution.run import Run
from django_jobs.serialization import Encoder, decode, dumps

T = TypeVar("T")

PAGE = 500
# Items that are quicker than this share a write, and so may repeat together after a kill.
SAVE_AFTER = 0.01

_PAGE_TRIES = 3
_IN_ITEM = ">"


class Iteration(Generic[T]):
    """For `for` and `async for`. An item is done when the loop asks for the next."""

    def __init__(self, run: Run, items: Iterable[T]) -> None:
        self._run = run
        self._items = items
        self._rows: QuerySet[Any] | None = items if isinstance(items, QuerySet) else None
        scope = saving.scope.get()
        self._reports_progress = not scope.endswith(_IN_ITEM)
        kind = scope + _kind(items)
        self._name = f"{kind}#{saving.count_use(run, kind)}"
        self._done, self._last_key = run.checkpoint.cursors.get(self._name, (0, None))
        self._total: int | None = None
        self._saved_at = time.monotonic()
        self._is_saved = True

    def __iter__(self) -> Iterator[T]:
        for page in self._pages():
            for key, item in page:
                self._run.raise_if_stopped()
                with saving.within(self._scope(key)):
                    yield item
                if self._advance(key):
                    self._save()
        self._save()

    async def __aiter__(self) -> AsyncIterator[T]:
        pages = self._pages()
        while page := await sync_to_async(lambda: next(pages, None))():
            for key, item in page:
                self._run.raise_if_stopped()
                with saving.within(self._scope(key)):
                    yield item
                if self._advance(key):
                    await sync_to_async(self._save)()
        await sync_to_async(self._save)()

    def _pages(self) -> Iterator[Iterable[tuple[Any, T]]]:
        if self._rows is None:
            self._total = len(self._items) if isinstance(self._items, Sized) else None
            self._report()
            # One lazy page: reading ahead could run a generator's code too early.
            yield ((None, item) for item in islice(self._items, self._done, None))
            return
        ordered = self._rows.order_by("pk")
        rest = ordered if self._last_key is None else ordered.filter(pk__gt=decode(self._last_key))
        self._total = self._done + rest.count() if self._reports_progress else None
        self._report()
        encoder_limit = self._run.host.settings.max_payload_bytes
        while page := _page(rest):
            encode = Encoder(encoder_limit).encode
            yield [(encode(key), row) for key, row in page]
            rest = ordered.filter(pk__gt=page[-1][0])

    def _advance(self, key: Any) -> bool:
        """Count an item as done. Return whether it is time to save."""
        self._done, self._last_key, self._is_saved = self._done + 1, key, False
        self._report()
        if time.monotonic() - self._saved_at >= SAVE_AFTER:
            return True
        if not saving.open_transactions():
            self._move_cursor(self._done, key)
        return False

    def _save(self) -> None:
        if not self._is_saved:
            done, key = self._done, self._last_key
            saving.save(self._run, lambda: self._move_cursor(done, key))
            self._saved_at, self._is_saved = time.monotonic(), True

    def _move_cursor(self, done: int, key: Any) -> None:
        run, inner = self._run, f"{self._name}@"
        for names in (run.checkpoint.cursors, run.names_used):
            for name in [each for each in names if each.startswith(inner)]:
                del names[name]
        run.checkpoint.cursors[self._name] = [done, key]
        run.has_unsaved_checkpoint = True

    def _report(self) -> None:
        if self._reports_progress:
            total = None if self._total is None else max(self._total, self._done)
            self._run.progress = (self._done, total, self._run.progress[2] if self._run.progress else "")

    def _scope(self, key: Any) -> str:
        return f"{self._name}@{self._done if key is None else dumps(key)}{_IN_ITEM}"


def _kind(items: object) -> str:
    """Part of a cursor's name, so that it is never applied to what is plainly something else."""
    if isinstance(items, QuerySet):
        if items.query.is_sliced or items.query.combinator:
            raise InvalidJob(
                "iterate() pages by primary key, which a slice or a union rules out. Use filter()."
            )
        return str(items.model._meta.label_lower)
    if isinstance(items, set | frozenset):
        raise InvalidJob("iterate() resumes by position, and a set has no order. Pass sorted(items).")
    if not isinstance(items, Iterable):
        raise InvalidJob(f"iterate() takes a queryset or a sequence, not a {type(items).__name__}.")
    return f"{len(items)} items" if isinstance(items, Sized) else "items"


def _page(rows: QuerySet[Any]) -> list[tuple[Any, Any]]:
    if issubclass(rows._iterable_class, ModelIterable):
        return [(row.pk, row) for row in rows[:PAGE]]
    # What values() gives need not hold the key, so that is read apart, and a row may change in between.
    for _ in range(_PAGE_TRIES):
        keys = list(dict.fromkeys(rows.values_list("pk", flat=True)[:PAGE]))
        if len(found := list(rows.filter(pk__in=keys))) == len(keys):
            return list(zip(keys, found, strict=True))
    raise InvalidJob("iterate() needs one row for each primary key, and this queryset gives another number.")
