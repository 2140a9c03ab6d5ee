"""Remembers scores, in process or in Redis. Holds no text, and never fails a request."""

import asyncio
import hashlib
import time
from array import array
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias, TypeVar

import structlog
import xxhash
from cachetools import LRUCache
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from novelprobe.errors import InputError

log = structlog.get_logger()
Result = TypeVar("Result")

MEMORY_SCORES = 2_000_000
ENTRY_OVERHEAD = 40  # what a key and its bookkeeping weigh, in scores
TIME_TO_LIVE = 7 * 24 * 3600
REDIS_PATIENCE = 0.05
RETRY_SECONDS = 1.0


def cache_key(*parts: object) -> str:
    return "novelprobe:1:" + hashlib.blake2b(repr(parts).encode(), digest_size=20).hexdigest()


class MemoryCache:
    available = True

    def __init__(self) -> None:
        self._entries: LRUCache[str, Sequence[float]]
        self._entries = LRUCache(MEMORY_SCORES, lambda scores: len(scores) + ENTRY_OVERHEAD)

    async def get(self, key: str) -> Sequence[float] | None:
        return self._entries.get(key)

    async def put(self, key: str, scores: Sequence[float]) -> None:
        self._entries[key] = array("f", scores)

    async def close(self) -> None:
        self._entries.clear()


class RedisCache:
    """After one failure, requests skip Redis until a background ping finds it again."""

    def __init__(self, url: str) -> None:
        try:
            self._redis = Redis.from_url(url, retry=Retry(NoBackoff(), 0), max_connections=4096)
        except ValueError as error:
            raise InputError(f"--redis-url: {error}") from error
        self._recovery: asyncio.Task[None] | None = None
        self._next_lookup: tuple[list[str], asyncio.Task[list[object] | None]] | None = None

    @property
    def available(self) -> bool:
        return self._recovery is None

    async def get(self, key: str) -> Sequence[float] | None:
        # The requests of one turn of the event loop share a round trip.
        if self._next_lookup is None:
            keys: list[str] = []
            self._next_lookup = keys, asyncio.create_task(self._look_up(keys))
        keys, lookup = self._next_lookup
        place = len(keys)
        keys.append(key)
        values = await asyncio.shield(lookup)
        value = values[place] if values else None
        if not isinstance(value, bytes) or value[:8] != _checksum(key, value[8:]):
            return None
        return array("f", value[8:])

    async def put(self, key: str, scores: Sequence[float]) -> None:
        payload = array("f", scores).tobytes()
        await self._attempt(lambda: self._redis.set(key, _checksum(key, payload) + payload, ex=TIME_TO_LIVE))

    async def close(self) -> None:
        if self._recovery:
            self._recovery.cancel()
        await self._redis.aclose()

    async def _look_up(self, keys: list[str]) -> list[object] | None:
        self._next_lookup = None
        # MGET, unlike GET, treats a value of another type as missing.
        values = await self._attempt(lambda: self._redis.mget(keys))
        return list(values) if values else None

    async def _attempt(self, command: Callable[[], Awaitable[Result]]) -> Result | None:
        if self._recovery:
            return None
        started = time.monotonic()
        try:
            async with asyncio.timeout(REDIS_PATIENCE):
                return await command()
        except (RedisError, OSError) as error:
            # A timeout that fires late shows that this process was busy, not that Redis was.
            if not self._recovery and time.monotonic() - started < 2 * REDIS_PATIENCE:
                log.warning("Redis is unavailable; scores are computed afresh", cause=type(error).__name__)
                self._recovery = asyncio.create_task(self._recover())
            return None

    async def _recover(self) -> None:
        while self._recovery:
            await asyncio.sleep(RETRY_SECONDS)
            try:
                async with asyncio.timeout(RETRY_SECONDS):
                    await self._redis.connection_pool.disconnect()
                    # A write, so that a full or read-only Redis does not count as back.
                    await self._redis.set(cache_key("ping"), b"", ex=60)
            except (RedisError, OSError):
                continue
            self._recovery = None
        log.info("Redis is available again")


ScoreCache: TypeAlias = MemoryCache | RedisCache


def _checksum(key: str, payload: bytes) -> bytes:
    return xxhash.xxh3_64_digest(key.encode() + payload)
