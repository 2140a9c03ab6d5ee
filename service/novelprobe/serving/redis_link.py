"""A connection to Redis that never fails a request."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import Context

import structlog
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from novelprobe.errors import InputError

log = structlog.get_logger()

REDIS_PATIENCE = 0.05
RETRY_SECONDS = 1.0


class RedisLink:
    """After one failure, requests skip Redis until a background ping finds it again."""

    def __init__(self, url: str) -> None:
        try:
            self.redis = Redis.from_url(url, retry=Retry(NoBackoff(), 0), max_connections=4096)
        except ValueError as error:
            raise InputError(f"--redis-url: {error}") from error
        self._recovery: asyncio.Task[None] | None = None

    @property
    def available(self) -> bool:
        return self._recovery is None

    async def attempt[Result](self, command: Callable[[], Awaitable[Result]]) -> Result | None:
        if self._recovery:
            return None
        started = time.monotonic()
        try:
            async with asyncio.timeout(REDIS_PATIENCE):
                return await command()
        except ValueError:  # junk where a number should be
            return None
        except (RedisError, OSError) as error:
            # A timeout that fires late shows that this process was busy, not that Redis was.
            if not self._recovery and time.monotonic() - started < 2 * REDIS_PATIENCE:
                log.warning("Redis is unavailable; this replica works alone", cause=type(error).__name__)
                self._recovery = asyncio.create_task(self._recover(), context=Context())
            return None

    async def close(self) -> None:
        if self._recovery:
            self._recovery.cancel()
        await self.redis.aclose()

    async def _recover(self) -> None:
        while self._recovery:
            await asyncio.sleep(RETRY_SECONDS)
            try:
                async with asyncio.timeout(RETRY_SECONDS):
                    await self.redis.connection_pool.disconnect()
                    # A write, so that a full or read-only Redis does not count as back.
                    await self.redis.set("novelprobe:ping", b"", ex=60)
            except RedisError, OSError:
                continue
            self._recovery = None
        log.info("Redis is available again")
