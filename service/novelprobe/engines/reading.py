"""Runs readers on a step's states, a batch at a time."""

import math
import time
from typing import Any

import numpy as np
import structlog
import torch

from novelprobe.engines.torch_probes import network_for
from novelprobe.errors import RequestFailedError
from novelprobe.model.readers import Floats, RawStates, Reader
from novelprobe.probes.probe import Probe

log = structlog.get_logger()


class PendingRead:
    """Queues a reader's work and copies on the GPU, so that reading never waits for a later step there."""

    def __init__(self, reader: Reader, states: torch.Tensor) -> None:
        """states: [rows, layers, hidden]"""
        self._reader, self.seconds = reader, 0.0
        self._sums = states.sum((1, 2)).to("cpu", non_blocking=True)
        if states.is_cuda and isinstance(reader, Probe) and (network := network_for(reader, states)):
            self._reader, states = RawStates((), reader.name), network(states)
        self._states = states.to("cpu", non_blocking=True)
        self._queued = torch.cuda.current_stream(states.device).record_event() if states.is_cuda else None

    def results(self) -> list[Floats | RequestFailedError]:
        if self._queued:
            self._queued.synchronize()
        started = time.perf_counter()
        results = read_each(self._reader, self._states.numpy())
        self.seconds = time.perf_counter() - started
        # A probe can turn infinite states into a finite score.
        pairs = zip(results, map(math.isfinite, self._sums.tolist()), strict=True)
        return [result if is_finite else _failure(self._reader) for result, is_finite in pairs]


def read_each(reader: Reader, states: Any) -> list[Floats | RequestFailedError]:
    """One reading or failure for each row: a bad row never fails its batch mates, and never gets a score."""
    try:
        readings = reader.read(states)
    except Exception as error:
        if len(states) > 1:
            return [result for row in states for result in read_each(reader, row[None])]
        log.error("A probe failed", probe=reader.name, cause=repr(error))
        return [_failure(reader)]
    finite: Any = np.isfinite(readings).reshape(len(states), -1).all(axis=1).tolist()
    return [each if is_finite else _failure(reader) for each, is_finite in zip(readings, finite, strict=True)]


def _failure(reader: Reader) -> RequestFailedError:
    return RequestFailedError(f"The {reader.name} probe failed on this request, so there is no verdict.")
