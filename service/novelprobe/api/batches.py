"""Runs the items of one request within the server's limits."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing

from fastapi import Request

from novelprobe.api.errors import TooLargeError
from novelprobe.api.service import caller_of, service_of
from novelprobe.serving.batch import BATCH_CONCURRENCY, map_in_order
from novelprobe.serving.usage import count_afresh


async def run_batch[Item, Result](
    request: Request, work: Callable[[Item], Awaitable[Result]], items: Sequence[Item]
) -> list[Result]:
    service, scope = service_of(request), caller_of(request).scope
    admission = service.admission
    if len(items) > (limit := service.settings.max_batch):
        raise TooLargeError(f"The batch has {len(items)} inputs; the limit is {limit}.")

    async def work_in_turn(item: Item) -> Result:
        count_afresh()
        if len(items) > 1 and admission.is_contended():
            await admission.cpu_shares[scope].take_turn()
        return await work(item)

    places = min(len(items), BATCH_CONCURRENCY, admission.places)
    with admission.widen(scope, places):
        # A draft takes many steps, and the inputs behind it go on meanwhile.
        async with aclosing(map_in_order(work_in_turn, items, places, ahead=len(items))) as results:
            return [result async for result in results]
