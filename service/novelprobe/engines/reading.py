"""Runs readers on a step's states, a batch at a time."""

import math
from typing import Any

import numpy as np
import structlog
import torch

from novelprobe.errors import RequestFailedError
from novelprobe.model.readers import Floats, Reader
from novelprobe.probes.probe import Probe

log = structlog.get_logger()


class PendingRead:
    """Queues the copies that a reader needs, so that reading never waits for a later step on the GPU."""

    def __init__(self, reader: Reader, states: torch.Tensor) -> None:
        """states: [rows, layers, hidden]"""
        self._reader = reader
        self._sums = states.sum((1, 2)).to("cpu", non_blocking=True)
        stays = states.is_cuda and isinstance(reader, Probe) and reader.open_on(states.device.index)
        self._states = states if stays else states.to("cpu", non_blocking=True)
        self._queued = torch.cuda.current_stream(states.device).record_event() if states.is_cuda else None

    def results(self) -> list[Floats | RequestFailedError]:
        if self._queued:
            self._queued.synchronize()
        results = read_each(self._reader, self._states if self._states.is_cuda else self._states.numpy())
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
