"""Runs the items of one request within the server's limits."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import TypeVar

from novelprobe.api.errors import TooLargeError
from novelprobe.api.service import Service
from novelprobe.serving.batch import BATCH_CONCURRENCY, map_in_order

Item = TypeVar("Item")
Result = TypeVar("Result")


async def run_batch(
    service: Service, work: Callable[[Item], Awaitable[Result]], items: Sequence[Item]
) -> list[Result]:
    if len(items) > (limit := service.settings.max_batch):
        raise TooLargeError(f"The batch has {len(items)} inputs; the limit is {limit}.")
    places = min(len(items), BATCH_CONCURRENCY, service.admission.places)
    with service.admission.reserve(places):
        # A draft takes many steps, and the inputs behind it go on meanwhile.
        async with aclosing(map_in_order(work, items, places, ahead=len(items))) as results:
            return [result async for result in results]
