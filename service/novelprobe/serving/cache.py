"""Remembers scores, in process or in Redis. Holds no text, and never fails a request."""

import asyncio
import hashlib
from array import array
from collections.abc import Sequence

import xxhash
from cachetools import LRUCache

from novelprobe.serving.redis_link import RedisLink

MEMORY_SCORES = 2_000_000
ENTRY_OVERHEAD = 40  # what a key and its bookkeeping weigh, in scores
TIME_TO_LIVE = 7 * 24 * 3600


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
    def __init__(self, link: RedisLink) -> None:
        self._link, self._redis = link, link.redis
        self._next_lookup: tuple[list[str], asyncio.Task[list[object] | None]] | None = None

    @property
    def available(self) -> bool:
        return self._link.available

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
        await self._link.attempt(
            lambda: self._redis.set(key, _checksum(key, payload) + payload, ex=TIME_TO_LIVE)
        )

    async def close(self) -> None:
        await self._link.close()

    async def _look_up(self, keys: list[str]) -> list[object] | None:
        self._next_lookup = None
        # MGET, unlike GET, treats a value of another type as missing.
        values = await self._link.attempt(lambda: self._redis.mget(keys))
        return list(values) if values else None


type ScoreCache = MemoryCache | RedisCache


def _checksum(key: str, payload: bytes) -> bytes:
    return xxhash.xxh3_64_digest(key.encode() + payload)
