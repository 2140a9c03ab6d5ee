"""Computes identical requests once, and stops when the last of their clients has left."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any


@dataclass
class Flight[Result]:
    task: asyncio.Task[Result]
    waiters: int = 0


class SingleFlight[Result]:
    def __init__(self) -> None:
        self._flights: dict[str, Flight[Result]] = {}

    async def run(self, key: str, compute: Callable[[], Coroutine[Any, Any, Result]]) -> tuple[Result, bool]:
        """The result, and whether another request had already started on it."""
        joined = key in self._flights
        if not joined:
            self._flights[key] = Flight(asyncio.create_task(compute()))
        flight = self._flights[key]
        flight.waiters += 1
        try:
            return await asyncio.shield(flight.task), joined
        finally:
            flight.waiters -= 1
            if not flight.waiters:
                flight.task.cancel()
                del self._flights[key]
