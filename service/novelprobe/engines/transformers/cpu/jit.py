"""Compiles loops for this CPU with Numba. They compute in float32, on arrays of float32 or of bfloat16.

Numba compiles a saved loop again only when that loop's own file changes. After an edit here, touch those.
"""

from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, cast

import numba
import numpy as np
import torch
from numba.core.cgutils import alloca_once
from numba.extending import intrinsic
from numpy.typing import NDArray

type Array = NDArray[Any]  # NumPy has no bfloat16, so its bits are held as uint16

# Sums may be reordered, which lets them use vector instructions. A NaN must still spread.
OPTIONS = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}
LEAST_POWER = np.float32(-87)  # of e, in float32
INFINITY_BITS = 0x7F800000


def _has_openmp() -> bool:
    """Its threads are then torch's own. Any other pool would spin while torch's works, and the reverse."""
    try:
        import_module("numba.np.ufunc.omppool")
    except ImportError:
        return False
    numba.config.THREADING_LAYER = "omp"
    return True


IS_PARALLEL = _has_openmp()


def set_threads(count: int) -> None:
    if IS_PARALLEL:
        numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))


def suits(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype in (torch.float32, torch.bfloat16)


def _as_array(given: object) -> object:
    """Shares a tensor's memory."""
    if not isinstance(given, torch.Tensor):
        return given
    return (given.view(torch.uint16) if given.dtype == torch.bfloat16 else given).numpy()


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Its callers may give tensors where it takes arrays."""
    compiled: Any = numba.njit(parallel=IS_PARALLEL, **OPTIONS)(function)
    with suppress(RuntimeError):  # no folder can be written, so each start compiles
        compiled.enable_caching()
    return lambda *given: compiled(*map(_as_array, given))


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], numba.njit(**OPTIONS)(function))


@helper
def widen(value: Any) -> Any:
    if isinstance(value, np.uint16):
        return np.uint32(np.uint32(value) << 16).view(np.float32)
    return value


@helper
def narrow(value: Any, like: Any) -> Any:
    if isinstance(like, np.uint16):
        bits = np.float32(value).view(np.uint32)
        return np.uint16(np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)  # ties go to even
    return value


@helper
def exp(power: Any) -> Any:
    """For powers of 0 or less. Numba cannot vectorize the C library's."""
    power = LEAST_POWER if power < LEAST_POWER else power
    twos = np.rint(power * np.float32(1 / np.log(2)))
    rest, series = power - twos * np.float32(np.log(2)), np.float32(1)
    for term in range(7, 0, -1):
        series = np.float32(1) + series * rest * np.float32(1 / term)
    return series * np.int32((np.int32(twos) + 127) << 23).view(np.float32)


@helper
def argmax(values: Array) -> int:
    """The first of the largest, or a NaN. It compares integers, because only those can be vectorized."""
    best: Any = np.iinfo(np.int64).min
    for at in range(len(values)):
        bits = np.float32(widen(values[at])).view(np.int32)
        size = bits & 0x7FFFFFFF
        rank = -size if bits < 0 and size <= INFINITY_BITS else size
        best = max(best, (rank << 32) - at)
    return int(-best & 0xFFFFFFFF)


def _reserve_on_stack(_: Any, count: Any) -> Any:
    """Room for so many floats. Unlike an array on the heap, it can live in registers."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        pointer = alloca_once(builder, context.get_data_type(numba.float32), count.literal_value)
        pointer.align = 64
        return pointer

    return numba.types.CPointer(numba.float32)(count), generate


stack: Any = intrinsic(prefer_literal=True)(_reserve_on_stack)
