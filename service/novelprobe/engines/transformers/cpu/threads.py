"""Gives the model as many threads as there are free cores.

Its threads wait for each other hundreds of times a step, so one that shares a core stalls them all.
"""

import os
import sys
import threading
import time

import joblib
import psutil
import torch

from novelprobe.engines.transformers.cpu import jit

# On busy cores, a cached verdict or a health check then goes ahead of the model's arithmetic.
NICENESS = 3
SECONDS_BETWEEN_LOOKS = 0.25
FREE_ENOUGH = 0.7  # of a core


class Threads:
    """Belongs to the engine's thread."""

    def __init__(self) -> None:
        self._default = torch.get_num_threads()
        self._count = self._most = min(self._default, joblib.cpu_count())  # which knows a container's quota
        self._use(self._most)
        if sys.platform == "linux":
            os.nice(NICENESS)  # there it holds for this thread alone, and for those that it starts
            self._looked, self._free = time.monotonic(), _free_seconds()

    def adapt(self) -> None:
        if sys.platform == "linux" and (elapsed := time.monotonic() - self._looked) >= SECONDS_BETWEEN_LOOKS:
            free = _free_seconds()
            cores = int((free - self._free) / elapsed + 1 - FREE_ENOUGH)
            self._looked, self._free = self._looked + elapsed, free
            if (count := max(min(cores, self._most), 1)) != self._count:
                self._use(count)

    def restore(self) -> None:
        torch.set_num_threads(self._default)

    def _use(self, count: int) -> None:
        self._count = count
        jit.set_threads(count)
        torch.set_num_threads(count)


def _free_seconds() -> float:
    """The time of this process's cores that went neither to other processes nor to the event loop."""
    allowed = os.sched_getaffinity(0)
    idle = sum(
        each.idle + each.iowait for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in allowed
    )
    loop = time.clock_gettime(time.pthread_getcpuclockid(threading.main_thread().ident or 0))
    return float(idle) + time.process_time() - loop
