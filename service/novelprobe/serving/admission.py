"""Bounds the work that is accepted from each key, so that overload is an instant refusal."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from novelprobe.engines.cpu_share import CpuShare, LoopTimer
from novelprobe.errors import OverloadedError, QueueFullError

CONTENDED_SECONDS = 10  # how long a key counts as active after another has taken over


class Admission:
    """Each key has `places`. Once twice that many are taken in all, keys are held to equal shares."""

    def __init__(self, places: int) -> None:
        self.places = places
        self.taken = 0
        self.draining = False
        self._held: Counter[str] = Counter()
        self._latest: str | None = None
        self._contended_until = 0.0
        timer = LoopTimer()
        self.cpu_shares: defaultdict[str, CpuShare] = defaultdict(lambda: CpuShare(self.is_contended, timer))

    def is_contended(self) -> bool:
        return len(self._held) > 1 or time.monotonic() < self._contended_until

    def enter(self, scope: str) -> AbstractContextManager[None]:
        """A request's first place."""
        if self.draining:
            raise OverloadedError("This server is shutting down. Retry.")
        if self._latest not in (None, scope):
            self._contended_until = time.monotonic() + CONTENDED_SECONDS
        self._latest = scope
        return self._take(scope, 1, has=0)

    def widen(self, scope: str, places: int) -> AbstractContextManager[None]:
        """Brings a request that has entered up to `places`."""
        return self._take(scope, max(min(places, self.places) - 1, 0), has=1)

    @contextmanager
    def _take(self, scope: str, places: int, has: int) -> Iterator[None]:
        held = self._held[scope]
        if places and held > has:  # a key's only request is never refused
            is_crowded = self.taken + places > 2 * self.places
            limit = 2 * self.places // max(len(self._held) if is_crowded else 0, 2)
            if held + places > limit:
                raise QueueFullError(f"This key's queue of {limit} places is full. Retry shortly.")
        self._add(scope, places)
        try:
            yield
        finally:
            self._add(scope, -places)

    def _add(self, scope: str, places: int) -> None:
        self.taken += places
        self._held[scope] += places
        if not self._held[scope]:
            del self._held[scope]
