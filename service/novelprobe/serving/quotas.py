"""Holds a request to its key's limits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from contextvars import Context
from dataclasses import dataclass
from functools import partial

from novelprobe.serving.concurrency import ConcurrencyLimiter
from novelprobe.serving.redis_link import RedisLink
from novelprobe.serving.token_rate import TokenLimiter
from novelprobe.serving.usage import Usage, current_usage

UPKEEP_SECONDS = 1


@dataclass(frozen=True)
class Limits:
    max_concurrency: int | None = None
    tokens_per_minute: int | None = None


class Quotas:
    def __init__(self, link: RedisLink | None) -> None:
        self._requests, self._tokens = ConcurrencyLimiter(link), TokenLimiter(link)
        self._upkeep: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def hold(self, scope: str, limits: Limits) -> AsyncIterator[None]:
        if limits != Limits() and not self._upkeep:
            self._upkeep = asyncio.create_task(self._keep_up(), context=Context())
        async with AsyncExitStack() as held:
            if limits.tokens_per_minute:
                await self._tokens.check(scope, limits.tokens_per_minute)
                held.push_async_callback(self._tokens.pay, scope)
            if limits.max_concurrency:
                held.push_async_callback(self._requests.release, scope)
                await self._requests.take(scope, limits.max_concurrency)
            current_usage.set(
                Usage(partial(self._tokens.charge, scope)) if limits.tokens_per_minute else None
            )
            yield

    def close(self) -> None:
        if self._upkeep:
            self._upkeep.cancel()

    async def _keep_up(self) -> None:
        while True:
            await asyncio.sleep(UPKEEP_SECONDS)
            await self._requests.renew()
            await self._tokens.pay_all()
