"""Holds findings' text in memory, until it expires."""

import asyncio
import time
from collections import defaultdict

from cachetools import TTLCache

CHARACTERS_FOR_EACH_STREAM = 32 << 20
SWEEP_SECONDS = 1.0


class Texts:
    def __init__(self, seconds: int) -> None:
        self._seconds = seconds
        self._caches: dict[str, TTLCache[str, tuple[str, float]]]
        self._caches = defaultdict(
            lambda: TTLCache(CHARACTERS_FOR_EACH_STREAM, seconds, getsizeof=lambda entry: len(entry[0]))
        )
        self._sweep: asyncio.TimerHandle | None = None

    def put(self, stream: str, finding_id: str, text: str) -> None:
        self._caches[stream][finding_id] = text, time.monotonic() + self._seconds
        if not self._sweep:
            self._expire()

    def get(self, stream: str, finding_id: str) -> tuple[str, float] | None:
        """With the seconds that it has left."""
        entry = self._caches[stream].get(finding_id)
        return entry and (entry[0], entry[1] - time.monotonic())

    def discard(self, stream: str, finding_id: str) -> None:
        self._caches[stream].pop(finding_id, None)

    def _expire(self) -> None:
        """A TTLCache hides what has expired, but would hold on to it until the next write."""
        for cache in self._caches.values():
            cache.expire()
        is_empty = not any(self._caches.values())
        self._sweep = None if is_empty else asyncio.get_running_loop().call_later(SWEEP_SECONDS, self._expire)
