"""Writes findings to Redis in the background, and holds them while Redis is away."""

import asyncio
import contextvars
import math
import secrets
import time
from collections import Counter, defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import structlog
from redis.exceptions import RedisError

from novelprobe.serving.findings.memory_store import PAGE_SIZE, stream_of
from novelprobe.serving.findings.record import Finding
from novelprobe.serving.findings.texts import Texts
from novelprobe.serving.findings.thresholds import is_stale, today

log = structlog.get_logger()

# Only texts and receipts have an expiry, so under a volatile-* policy Redis evicts nothing else.
PREFIX = "novelprobe:findings:"
KEY_NAMES = PREFIX + "keys"
GATHER_SECONDS = 0.05
RETRY_SECONDS = 1.0
CLOSE_SECONDS = 2.0
RECEIPT_SECONDS = 24 * 3600


@dataclass
class Batch:
    """One key's share of one round trip."""

    key: str
    counts: Counter[str]
    entries: list[tuple[str, str, str]]  # each has its stream, its id and its record
    receipt: str = field(default_factory=lambda: secrets.token_hex(8))
    was_tried: bool = False


class RedisWriter:
    def __init__(self, redis: Any, limit: int, keep_text_seconds: int) -> None:
        self._redis, self._limit = redis, limit
        self._waiting: dict[str, deque[tuple[str, str, str]]] = defaultdict(lambda: deque(maxlen=limit))
        self._counts: dict[str, Counter[str]] = defaultdict(Counter)  # has each key with anything to write
        self._texts = Texts(keep_text_seconds)
        self._batch: Batch | None = None
        self._last_receipt = f"{PREFIX}receipt:{secrets.token_hex(8)}"
        self._pruned_on: dict[str, int] = {}
        self._lock = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def count(self, key: str, bucket: str) -> None:
        self._counts[key][bucket] += 1
        if not self._task:
            # In a context of its own, or its log lines would carry this request's id.
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())

    def append(self, finding: Finding, text: str | None) -> None:
        """Its score has just been counted."""
        stream = stream_of(finding.key, finding.offline)
        self._waiting[stream].append((stream, finding.id, finding.record()))
        if text:
            self._texts.put(stream, finding.id, text)

    async def flush(self) -> None:
        """Writes what waits now. Keys take turns, and what comes meanwhile cannot prolong it."""
        async with self._lock:
            if self._batch:
                await self._write(self._batch)
            longest = max(map(len, self._waiting.values()), default=0)
            for _ in range(max(1, math.ceil(longest / PAGE_SIZE))):
                for key in list(self._counts):
                    self._batch = self._take(key)
                    await self._write(self._batch)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
        with suppress(RedisError, OSError):
            async with asyncio.timeout(CLOSE_SECONDS):
                await self.flush()
        if lost := sum(map(len, self._waiting.values())) + len(self._batch.entries if self._batch else ()):
            log.warning("Findings were not stored, and are in the log alone", count=lost)

    async def _run(self) -> None:
        is_failing = False
        while self._counts or self._batch:
            await asyncio.sleep(RETRY_SECONDS if is_failing else GATHER_SECONDS)
            try:
                await self.flush()
            except (RedisError, OSError) as error:
                if not is_failing:
                    log.warning("Findings cannot be stored, and wait in memory", cause=type(error).__name__)
                is_failing = True
            else:
                if is_failing:
                    log.info("Findings are stored again")
                is_failing = False
        self._task = None

    def _take(self, key: str) -> Batch:
        queues = [self._waiting[stream_of(key, offline)] for offline in (False, True)]
        entries = [queue.popleft() for queue in queues for _ in range(min(len(queue), PAGE_SIZE))]
        batch = Batch(key, self._counts.pop(key), entries)
        if any(queues):
            self._counts[key] = Counter()
        return batch

    async def _write(self, batch: Batch) -> None:
        # A write whose reply was lost may have been made, and must not be made twice.
        is_written = batch.was_tried and await self._redis.get(self._last_receipt) == batch.receipt
        batch.was_tried = True
        if not is_written:
            await self._send(batch)
        for stream, finding_id, _ in batch.entries:
            self._texts.discard(stream, finding_id)
        self._batch = None

    async def _send(self, batch: Batch) -> None:
        scores, day = f"{PREFIX}scores:{batch.key}", today()
        transaction = self._redis.pipeline()
        if self._pruned_on.get(batch.key) != day:
            buckets = await self._redis.hkeys(scores)
            if stale := list(filter(is_stale, buckets)):
                transaction.hdel(scores, *stale)
        transaction.sadd(KEY_NAMES, batch.key)
        for bucket, count in batch.counts.items():
            transaction.hincrby(scores, bucket, count)
        for stream, finding_id, record in batch.entries:
            # Findings that waited out an outage are out of order, so a reader needs the time of writing.
            entry = {"finding": record, "written": time.time()}
            transaction.xadd(PREFIX + stream, entry, maxlen=self._limit, approximate=False)
            if kept := self._texts.get(stream, finding_id):
                transaction.set(f"{PREFIX}text:{finding_id}", kept[0], px=max(1, int(kept[1] * 1000)))
        transaction.set(self._last_receipt, batch.receipt, ex=RECEIPT_SECONDS)
        await transaction.execute()
        self._pruned_on[batch.key] = day
