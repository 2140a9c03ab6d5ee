"""Limits the tokens that a key uses in a minute, over all replicas."""

import math
import time
from collections import Counter

from limits import RateLimitItem, RateLimitItemPerMinute, WindowStats
from limits.aio.storage import MemoryStorage, RedisStorage
from limits.aio.strategies import FixedWindowRateLimiter

from novelprobe.errors import RateLimitError
from novelprobe.serving.cache import cache_key
from novelprobe.serving.redis_link import RedisLink


class TokenLimiter:
    """A request's size is known only afterwards, so what it overspends is paid from the next minutes."""

    def __init__(self, link: RedisLink | None) -> None:
        self._link = link
        # The process's own count stands in while Redis is away.
        self._own = self._shared = FixedWindowRateLimiter(MemoryStorage())
        if link:
            pool = link.redis.connection_pool
            storage = RedisStorage("async+redis://", implementation="redispy", connection_pool=pool)  # type: ignore[arg-type]
            self._shared = FixedWindowRateLimiter(storage)
        self._rates: dict[str, RateLimitItem] = {}
        self._owed: Counter[str] = Counter()
        self._paying: set[str] = set()

    async def check(self, scope: str, limit: int) -> None:
        self._rates[scope] = RateLimitItemPerMinute(limit)
        window = await self._window(scope)
        if window.remaining <= self._owed[scope]:
            seconds = max(math.ceil(window.reset_time - time.time()), 1)
            raise RateLimitError(f"This key has used its {limit} tokens for this minute.", seconds)

    def charge(self, scope: str, tokens: int) -> None:
        self._owed[scope] += tokens

    async def pay(self, scope: str) -> None:
        if not self._owed[scope] or scope in self._paying:
            return
        self._paying.add(scope)
        try:
            remaining = (await self._window(scope)).remaining
            if cost := min(self._owed[scope], remaining):
                self._owed[scope] -= cost
                rate, name = self._rates[scope], cache_key(scope)
                await self._own.hit(rate, name, cost=cost)
                if self._link:
                    await self._link.attempt(lambda: self._shared.hit(rate, name, cost=cost))
        finally:
            self._paying.remove(scope)

    async def pay_all(self) -> None:
        for scope in +self._owed:
            await self.pay(scope)

    async def _window(self, scope: str) -> WindowStats:
        rate, name = self._rates[scope], cache_key(scope)
        if self._link and (
            shared := await self._link.attempt(lambda: self._shared.get_window_stats(rate, name))
        ):
            return shared
        return await self._own.get_window_stats(rate, name)
