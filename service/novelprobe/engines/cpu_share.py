"""Keeps one key's parsing and tokenizing from stalling the others.

Busy Python code holds the interpreter's lock, which the event loop and the engine need all the time. So a
key has one thread for such work and, while other keys are active, rests in proportion to what it has used.
"""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass

SHARE = 0.2  # of a core
BURST_SECONDS = 0.5  # a key that has been quiet may use its share of this long with no rest


class LoopTimer:
    """Charges the event loop's time to the key whose turn began last."""

    def __init__(self) -> None:
        self._turn: tuple[CpuShare, float] | None = None

    def start(self, share: CpuShare) -> None:
        self._stop()
        self._turn = share, time.thread_time()
        asyncio.get_running_loop().call_soon(self._stop)

    def _stop(self) -> None:
        if self._turn:
            (share, started), self._turn = self._turn, None
            share.charge(time.thread_time() - started)


@dataclass
class CpuShare:
    is_contended: Callable[[], bool]
    timer: LoopTimer

    def __post_init__(self) -> None:
        self._thread, self._line = ThreadPoolExecutor(1, "key"), asyncio.Lock()
        self._rested_at = 0.0

    async def run[Result](self, work: Callable[[], Result]) -> Result:
        def rest_and_work() -> Result:
            time.sleep(self._rest())
            started = time.thread_time()
            try:
                return work()
            finally:
                self.charge(time.thread_time() - started)

        return await asyncio.get_running_loop().run_in_executor(self._thread, rest_and_work)

    async def take_turn(self) -> None:
        """For work that must be done on the event loop. The turn lasts until the caller next waits."""
        async with self._line:
            await asyncio.sleep(self._rest())
            self.timer.start(self)

    def charge(self, seconds: float) -> None:
        if self.is_contended():
            self._rested_at = max(self._rested_at, time.monotonic() - BURST_SECONDS) + seconds / SHARE

    def _rest(self) -> float:
        return max(self._rested_at - time.monotonic(), 0)


current_share: ContextVar[CpuShare | None] = ContextVar("cpu_share", default=None)


async def in_thread[Result](work: Callable[[], Result]) -> Result:
    """Runs `work` in the thread of the key that is being served, if there is one."""
    share = current_share.get()
    return await (share.run(work) if share else asyncio.to_thread(work))
