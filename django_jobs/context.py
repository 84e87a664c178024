"""Carriers: what is captured where a job is dispatched, and restored where it runs."""

from contextlib import AbstractContextManager
from datetime import datetime
from typing import Any, Protocol
from zoneinfo import ZoneInfo

from django.conf import settings
from django.utils import timezone, translation

__all__ = ["Carrier", "Language", "Timezone"]


class Carrier(Protocol):
    """A class may also set `async_safe = True` if `restore` neither blocks nor sets anything per thread."""

    def capture(self) -> Any:
        """Any value that can be an argument. With None, nothing is stored and `restore` is not called."""

    def restore(self, value: Any) -> AbstractContextManager[Any]: ...


class Language:
    async_safe = True

    def capture(self) -> str | None:
        language = translation.get_language()
        return None if language == settings.LANGUAGE_CODE else language

    def restore(self, value: str) -> AbstractContextManager[Any]:
        return translation.override(value)


class Timezone:
    async_safe = True

    def capture(self) -> str | int | None:
        zone = timezone.get_current_timezone()
        if zone is timezone.get_default_timezone():
            return None
        if name := getattr(zone, "key", None):
            return str(name)
        offset = datetime.now(zone).utcoffset()
        return int(offset.total_seconds()) // 60 if offset else 0

    def restore(self, value: str | int) -> AbstractContextManager[Any]:
        is_name = isinstance(value, str)
        return timezone.override(ZoneInfo(str(value)) if is_name else timezone.get_fixed_timezone(int(value)))
