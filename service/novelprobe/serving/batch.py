"""Works on many items a few at a time, and gives the results in order."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable

BATCH_CONCURRENCY = 32


async def map_in_order[Item, Result](
    work: Callable[[Item], Awaitable[Result]],
    items: Iterable[Item],
    concurrency: int = BATCH_CONCURRENCY,
    ahead: int | None = None,
) -> AsyncGenerator[Result]:
    """Reads only `ahead` items past the slowest, so memory stays flat however many there are."""
    pending: deque[asyncio.Future[Result]] = deque()
    places = asyncio.Semaphore(concurrency)

    async def work_in_turn(item: Item) -> Result:
        async with places:
            return await work(item)

    try:
        for item in items:
            if len(pending) >= (ahead or concurrency):
                yield await pending.popleft()
            pending.append(asyncio.ensure_future(work_in_turn(item)))
        while pending:
            yield await pending.popleft()
    finally:
        for task in pending:
            task.cancel()
        await asyncio.gather(*pending, return_exceptions=True)
