"""Runs readers on a step's states, a batch at a time."""

from typing import Any

import numpy as np
import structlog

from novelprobe.errors import RequestFailedError
from novelprobe.model.readers import Floats, Reader

log = structlog.get_logger()


def read_each(reader: Reader, states: Any) -> list[Floats | RequestFailedError]:
    """One reading or failure for each row: a bad row never fails its batch mates, and never gets a score.

    `states` is an array or, for a probe on a GPU, a tensor there.
    """
    failure = RequestFailedError(f"The {reader.name} probe failed on this request, so there is no verdict.")
    try:
        readings = reader.read(states)
    except Exception as error:
        if len(states) > 1:
            return [result for row in states for result in read_each(reader, row[None])]
        log.error("A probe failed", probe=reader.name, cause=repr(error))
        return [failure]
    finite = np.isfinite(states.sum((1, 2)).tolist()) & np.isfinite(readings).reshape(len(states), -1).all(
        axis=1
    )
    return [reading if is_finite else failure for reading, is_finite in zip(readings, finite, strict=True)]
