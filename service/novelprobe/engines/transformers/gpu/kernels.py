# mypy: disable-error-code="untyped-decorator"
"""The steps between a layer's matrix products, in Triton. Each does what its namesake does on a CPU."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


def add_and_normalize(
    states: torch.Tensor,
    update: torch.Tensor,
    weight: torch.Tensor,
    epsilon: float,
    summed: torch.Tensor,
    normed: torch.Tensor,
) -> None:
    rows, width = states.shape
    arguments = (states, update, weight, epsilon, summed, normed, width, triton.next_power_of_2(width))
    _add_and_normalize[(rows,)](*arguments, num_warps=8)


@triton.jit
def _add_and_normalize(
    states: tl.tensor,
    update: tl.tensor,
    weight: tl.tensor,
    epsilon: tl.tensor,
    summed: tl.tensor,
    normed: tl.tensor,
    width: tl.constexpr,
    padded: tl.constexpr,
) -> None:
    at = tl.arange(0, padded)
    row, inside = tl.program_id(0).to(tl.int64) * width + at, at < width
    values = tl.load(states + row, inside, 0) + tl.load(update + row, inside, 0).to(tl.float32)
    tl.store(summed + row, values, inside)
    scale = tl.rsqrt(tl.sum(values * values) / width + epsilon)
    tl.store(normed + row, values * scale * tl.load(weight + at, inside), inside)


def rotate(heads: torch.Tensor, count: int, cos: torch.Tensor, sin: torch.Tensor) -> None:
    rows, total, size = heads.shape
    _rotate[(rows, triton.cdiv(count * size // 2, BLOCK))](heads, cos, sin, count, total, size, BLOCK)


@triton.jit
def _rotate(
    heads: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    count: tl.constexpr,
    total: tl.constexpr,
    size: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row, pairs = tl.program_id(0).to(tl.int64), tl.program_id(1) * block + tl.arange(0, block)
    head, at = pairs // (size // 2), pairs % (size // 2)
    low, inside = heads + (row * total + head) * size + at, head < count
    first, second = tl.load(low, inside).to(tl.float32), tl.load(low + size // 2, inside).to(tl.float32)
    cos, sin = tl.load(cos + row * size + at), tl.load(sin + row * size + at)
    tl.store(low, first * cos - second * sin, inside)
    tl.store(low + size // 2, second * cos + first * sin, inside)


def swiglu(both: torch.Tensor, output: torch.Tensor) -> None:
    rows, width = output.shape
    _swiglu[(rows, triton.cdiv(width, BLOCK))](both, output, width, BLOCK)


@triton.jit
def _swiglu(both: tl.tensor, output: tl.tensor, width: tl.constexpr, block: tl.constexpr) -> None:
    row, at = tl.program_id(0).to(tl.int64) * width, tl.program_id(1) * block + tl.arange(0, block)
    gates = tl.load(both + 2 * row + at, at < width).to(tl.float32)
    values = tl.load(both + 2 * row + width + at, at < width)
    tl.store(output + row + at, gates * tl.sigmoid(gates) * values, at < width)
