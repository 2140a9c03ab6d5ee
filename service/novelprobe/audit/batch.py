"""Audits many questions in order, a few at a time."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH_CONCURRENCY = 32


async def map_in_order(
    work: Callable[[Item], Awaitable[Result]], items: Iterable[Item], concurrency: int = BATCH_CONCURRENCY
) -> AsyncGenerator[Result, None]:
    """Reads `items` only as far ahead as it works, so memory stays flat however many there are."""
    pending: deque[asyncio.Future[Result]] = deque()
    try:
        for item in items:
            if len(pending) >= concurrency:
                yield await pending.popleft()
            pending.append(asyncio.ensure_future(work(item)))
        while pending:
            yield await pending.popleft()
    finally:
        for task in pending:
            task.cancel()
        await asyncio.gather(*pending, return_exceptions=True)
