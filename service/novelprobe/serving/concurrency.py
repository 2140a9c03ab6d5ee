"""Limits the requests that a key has under way, over all replicas."""

import secrets
import time
from collections import Counter

from novelprobe.errors import RateLimitError
from novelprobe.serving.cache import cache_key
from novelprobe.serving.redis_link import RedisLink

LEASE_SECONDS = 15


class ConcurrencyLimiter:
    """Each replica publishes its own count with a lease, so a lost write or a crash heals by itself."""

    def __init__(self, link: RedisLink | None) -> None:
        self._link, self._replica = link, secrets.token_hex(8).encode()
        self._held: Counter[str] = Counter()

    async def take(self, scope: str, limit: int) -> None:
        """Call `release` afterwards, even if this refuses."""
        self._held[scope] += 1
        if (held := self._held[scope]) > limit or held + await self._exchange(scope) > limit:
            raise RateLimitError(f"This key may have {limit} requests under way at once. Retry shortly.")

    async def release(self, scope: str) -> None:
        self._held[scope] -= 1
        await self._exchange(scope)

    async def renew(self) -> None:
        for scope in list(self._held):
            await self._exchange(scope)
            if not self._held[scope] and (not self._link or self._link.available):
                del self._held[scope]

    async def _exchange(self, scope: str) -> int:
        """Publishes this replica's count, and returns that of the others."""
        if not (link := self._link):
            return 0

        async def exchange() -> int:
            key, now = cache_key("concurrency", scope), time.time()
            steps = link.redis.pipeline()
            steps.hset(key, self._replica, f"{self._held[scope]} {now + LEASE_SECONDS}")
            steps.expire(key, LEASE_SECONDS)
            steps.hgetall(key)
            *_, leases = await steps.execute()
            others = 0
            for replica, lease in leases.items():
                count, expiry = lease.split()
                if float(expiry) < now:
                    await link.redis.hdel(key, replica)
                elif replica != self._replica:
                    others += int(count)
            return others

        return await link.attempt(exchange) or 0
