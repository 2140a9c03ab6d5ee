"""Keeps findings in Redis, where replicas share them."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from novelprobe.serving.findings.memory_store import PAGE_SIZE, Page, stream_of
from novelprobe.serving.findings.record import Finding
from novelprobe.serving.findings.redis_writer import KEY_NAMES, PREFIX, RedisWriter

PATIENCE_SECONDS = 2.0


class RedisStore:
    def __init__(self, url: str, limit: int, keep_text_seconds: int) -> None:
        self._redis: Any = Redis.from_url(
            url,
            retry=Retry(NoBackoff(), 0),
            socket_timeout=PATIENCE_SECONDS,
            socket_connect_timeout=PATIENCE_SECONDS,
            decode_responses=True,
            encoding_errors="replace",
        )
        self._writer = RedisWriter(self._redis, limit, keep_text_seconds)
        self.count, self.append = self._writer.count, self._writer.append

    async def key_names(self) -> list[str]:
        """Every read starts here, and so sees all that this replica has found."""
        await self._writer.flush()
        return list(await self._redis.smembers(KEY_NAMES))

    async def counts(self, key: str) -> Mapping[str, int]:
        counts = await self._redis.hgetall(f"{PREFIX}scores:{key}")
        return {bucket: int(count) for bucket, count in counts.items()}

    async def newest(self, key: str, offline: bool) -> AsyncIterator[Page]:
        stream, start = PREFIX + stream_of(key, offline), "+"
        while entries := await self._redis.xrevrange(stream, start, count=PAGE_SIZE):
            last_id, last = entries[-1]
            yield Page([entry["finding"] for _, entry in entries], float(last["written"]))
            start = f"({last_id}"

    async def marked(self, key: str) -> AsyncIterator[Page]:
        cursor = None
        while cursor != 0:
            cursor, records = await self._redis.hscan(f"{PREFIX}marked:{key}", cursor or 0, count=PAGE_SIZE)
            yield Page(list(records.values()))

    async def count_marked(self, key: str) -> int:
        return int(await self._redis.hlen(f"{PREFIX}marked:{key}"))

    async def save_mark(self, finding: Finding) -> None:
        if finding.mark:
            await self._redis.hset(f"{PREFIX}marked:{finding.key}", finding.id, finding.record())
        else:
            await self._redis.hdel(f"{PREFIX}marked:{finding.key}", finding.id)

    async def texts(self, findings: Sequence[Finding]) -> list[str | None]:
        return list(await self._redis.mget([f"{PREFIX}text:{each.id}" for each in findings]))

    async def close(self) -> None:
        await self._writer.close()
        await self._redis.aclose()
