"""The loops between a layer's matrix products, and the one over the logits."""

import numpy as np
from numba import prange

from novelprobe.engines.transformers.cpu.jit import LEAST_POWER, Array, argmax, exp, kernel, narrow, widen


@kernel
def add_and_normalize(
    states: Array, update: Array, weight: Array, epsilon: float, summed: Array, normed: Array
) -> None:
    """[tokens, hidden]: `summed` becomes states + update, and `normed` its RMS norm."""
    width = states.shape[1]
    for row in prange(len(states)):
        squares = np.float32(0)
        for at in range(width):
            summed[row, at] = value = states[row, at] + widen(update[row, at])
            squares += value * value
        scale = np.float32(1 / np.sqrt(squares / width + epsilon))
        for at in range(width):
            normed[row, at] = narrow(summed[row, at] * scale * weight[at], normed[row, at])


@kernel
def rotate(heads: Array, count: int, cos: Array, sin: Array) -> None:
    """Gives the first `count` of [tokens, heads, head size] their rotary positions, in place."""
    half = heads.shape[2] // 2
    for row in prange(len(heads)):
        for head in range(count):
            low, high = heads[row, head, :half], heads[row, head, half:]
            for at in range(half):
                first, second = widen(low[at]), widen(high[at])
                low[at] = narrow(first * cos[row, at] - second * sin[row, at], low[at])
                high[at] = narrow(second * cos[row, at] + first * sin[row, at], high[at])


@kernel
def swiglu(both: Array, output: Array) -> None:
    """[tokens, gates and then values] -> [tokens, values]"""
    width = output.shape[1]
    for row in prange(len(both)):
        gates, values = both[row, :width], both[row, width:]
        for at in range(width):
            gate = widen(gates[at])
            small = exp(-abs(gate))
            sigmoid = (np.float32(1) if gate > 0 else small) / (np.float32(1) + small)
            output[row, at] = narrow(gate * sigmoid * widen(values[at]), output[row, at])


@kernel
def summarize(logits: Array, has_moments: bool, summaries: Array) -> None:
    """Fills a row of `summaries` for each of [rows, vocabulary], as `Summary` lists it."""
    for row in prange(len(logits)):
        own, top = logits[row], argmax(logits[row])
        best, total, mean, square = widen(own[top]), np.float32(0), np.float32(0), np.float32(0)
        for at in range(len(own) * has_moments):
            gap = widen(own[at]) - best
            gap = LEAST_POWER if gap < LEAST_POWER else gap
            weight = exp(gap)
            total, mean, square = total + weight, mean + weight * gap, square + weight * gap * gap
        mean, square = mean / total, square / total
        summaries[row] = (np.float32(top), best, np.log(total), mean, square)
