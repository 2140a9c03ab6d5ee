"""Attention on a CPU, which reads each key where it lies in the shared cache."""

from array import array
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from numba import carray, prange

from novelprobe.engines.transformers.cpu.jit import Array, argmax, exp, helper, kernel, narrow, stack, widen
from novelprobe.engines.transformers.sequence import Chunk

# A tile is this many queries that share their keys, and it takes as many keys at a time.
TILE = 64
LEAST_TILED_CONTEXT = 96
NEGLIGIBLE_POWER = np.float32(-60)  # a smaller weight would give subnormal products, which are slow
STRIP, STRIP_FLOATS, TILE_FLOATS = 4, 4 * TILE, TILE * TILE  # a strip of a product fits in the registers


class CpuAttention:
    """A long prompt's rows go in tiles, which take half the time, and other rows go singly.

    The two round differently, so the choice never depends on what else is in the step.
    """

    def __init__(self, chunks: list[Chunk]) -> None:
        self._chunks, bounds, paths = chunks, [], array("I")
        for chunk in chunks:
            bounds += [(len(paths), len(paths) + position + 1) for position in range(chunk.start, chunk.end)]
            paths += chunk.sequence.slots[: chunk.end]
        self._bounds, self._paths = np.array(bounds), np.asarray(paths)  # each row's slots lie in `paths`
        self._plans: dict[tuple[int, int], tuple[Array, Array]] = {}

    def __call__(
        self, heads: torch.Tensor, count: int, entries: torch.Tensor, scaling: float, window: int | None
    ) -> torch.Tensor:
        shape = size, _ = heads.shape[2], 2 * count // len(entries)
        if shape not in self._plans:
            self._plans[shape] = self._plan(*shape)
        (singles, tiles), output = self._plans[shape], heads.new_empty((len(heads), count, size))
        arrays = (heads, entries, output, self._bounds, self._paths)
        # Both are always called, so that the check at start compiles them.
        _by_rows(*shape)(*arrays, singles, window or len(self._paths), scaling)
        _by_tiles(*shape)(*arrays, tiles, window or len(self._paths), scaling)
        return output

    def _plan(self, size: int, group: int) -> tuple[Array, Array]:
        singles, tiles, row, most = array("q"), array("q"), 0, TILE // group
        can_tile = most > 0 and size % STRIP == 0
        for chunk in self._chunks:
            job, shift = chunk.sequence.job, row - chunk.start  # from a position to its row
            given = len(job.prompt) + len(job.forced_answer) if can_tile else 0
            tiled = range(max(chunk.start, LEAST_TILED_CONTEXT), min(chunk.end, given))
            singles.extend(at + shift for at in range(chunk.start, chunk.end) if at not in tiled)
            for start in tiled[:: most or 1]:
                tiles.extend((start + shift, min(most, tiled.stop - start)))
            row += chunk.size
        return np.asarray(singles), np.asarray(tiles).reshape(-1, 2)


@cache
def _by_rows(size: int, group: int) -> Callable[..., None]:
    """For heads of one size, of which `group` share a key. As constants, they let the loops unroll."""
    floats = group * size

    @kernel
    def attend(
        heads: Array,
        entries: Array,
        output: Array,
        bounds: Array,
        paths: Array,
        rows: Array,
        window: int,
        scaling: float,
    ) -> None:
        key_heads = len(entries) // 2
        for task in prange(key_heads * len(rows)):
            head, row = task // len(rows), rows[task % len(rows)]
            start, end = bounds[row]
            slots, keys, values = (
                paths[max(start, end - window) : end],
                entries[head],
                entries[key_heads + head],
            )
            own, mixed = carray(stack(floats), (group, size)), carray(stack(floats), (group, size))
            weights = np.empty((group, len(slots)), np.float32)
            for member in range(group):
                for at in range(size):
                    own[member, at] = widen(heads[row, head * group + member, at]) * np.float32(scaling)
                    mixed[member, at] = 0
            for place in range(len(slots)):
                slot = slots[place]
                for member in range(group):
                    score = np.float32(0)
                    for at in range(size):
                        score += own[member, at] * widen(keys[slot, at])
                    weights[member, place] = score
            for member in range(group):
                _softmax(weights[member])
            for place in range(len(slots)):
                slot = slots[place]
                for member in range(group):
                    weight = weights[member, place]
                    for at in range(size):
                        mixed[member, at] += weight * widen(values[slot, at])
            for member in range(group):
                for at in range(size):
                    output[row, head * group + member, at] = narrow(mixed[member, at], output[0, 0, 0])

    return attend


@helper
def _softmax(scores: Array) -> None:
    best, total = scores[argmax(scores)], np.float32(0)
    for at in range(len(scores)):
        scores[at] = weight = exp(scores[at] - best)
        total += weight
    for at in range(len(scores)):
        scores[at] /= total


@cache
def _by_tiles(size: int, group: int) -> Callable[..., None]:
    """Flash attention (Dao et al. 2022), with a tile's queries in the lanes of the vector registers."""
    floats = size * TILE

    @kernel
    def attend(
        heads: Array,
        entries: Array,
        output: Array,
        bounds: Array,
        paths: Array,
        tiles: Array,
        window: int,
        scaling: float,
    ) -> None:
        key_heads = len(entries) // 2
        for task in prange(key_heads * len(tiles)):
            head, (first, rows) = task // len(tiles), tiles[task % len(tiles)]
            own, mixed = carray(stack(floats), (size, TILE)), carray(stack(floats), (size, TILE))
            block, scores = carray(stack(floats), (TILE, size)), carray(stack(TILE_FLOATS), (TILE, TILE))
            best, total, ends = carray(stack(TILE), TILE), carray(stack(TILE), TILE), np.empty(TILE, np.int64)
            for lane in range(TILE):
                row, member = divmod(first * group + min(lane, rows * group - 1), group)
                best[lane], total[lane], ends[lane] = np.finfo(np.float32).min, 0, bounds[row, 1]
                for at in range(size):
                    own[at, lane] = widen(heads[row, head * group + member, at]) * np.float32(scaling)
                    mixed[at, lane] = 0
            for start in range(max(bounds[first, 0], ends[0] - window), ends[-1], TILE):
                for place in range(TILE):
                    for lane in range(TILE):
                        scores[place, lane] = 0 if 0 < ends[lane] - start - place <= window else -np.inf
                _gather(entries[head], paths[start : ends[-1]], block)
                _add_product(block, own, scores)
                _weigh(scores, best, total, mixed)
                _gather(entries[key_heads + head], paths[start : ends[-1]], block)
                _add_product(block.T, scores, mixed)
            for lane in range(rows * group):
                row, member = divmod(first * group + lane, group)
                for at in range(size):
                    output[row, head * group + member, at] = narrow(
                        mixed[at, lane] / total[lane], output[0, 0, 0]
                    )

    return attend


@helper
def _gather(entries: Array, slots: Array, block: Array) -> None:
    for place in range(TILE):
        slot = slots[min(place, len(slots) - 1)]
        for at in range(block.shape[1]):
            block[place, at] = widen(entries[slot, at])


@helper
def _weigh(scores: Array, best: Array, total: Array, mixed: Array) -> None:
    """Turns scores into weights, and shrinks the earlier sums where a score is the best so far."""
    top, shrink = carray(stack(TILE), TILE), carray(stack(TILE), TILE)
    for lane in range(TILE):
        top[lane] = best[lane]
    for place in range(TILE):
        for lane in range(TILE):
            top[lane] = scores[place, lane] if scores[place, lane] > top[lane] else top[lane]
    for lane in range(TILE):
        shrink[lane], best[lane] = _weight(best[lane] - top[lane]), top[lane]
        total[lane] *= shrink[lane]
    for at in range(len(mixed)):
        for lane in range(TILE):
            mixed[at, lane] *= shrink[lane]
    for place in range(TILE):
        for lane in range(TILE):
            scores[place, lane] = weight = _weight(scores[place, lane] - top[lane])
            total[lane] += weight


@helper
def _weight(gap: np.float32) -> np.float32:
    return np.float32(0) if gap < NEGLIGIBLE_POWER else np.float32(exp(gap))


@helper
def _add_product(left: Array, right: Array, output: Array) -> None:
    """Adds left @ right. A BLAS would start threads of its own, and is slower on matrices this small."""
    sums = carray(stack(STRIP_FLOATS), (STRIP, TILE))
    for first in range(0, len(left), STRIP):
        for row in range(STRIP):
            for lane in range(TILE):
                sums[row, lane] = 0
        for at in range(len(right)):
            factors = left[first, at], left[first + 1, at], left[first + 2, at], left[first + 3, at]
            for lane in range(TILE):
                value = right[at, lane]
                sums[0, lane] += factors[0] * value
                sums[1, lane] += factors[1] * value
                sums[2, lane] += factors[2] * value
                sums[3, lane] += factors[3] * value
        for row in range(STRIP):
            for lane in range(TILE):
                output[first + row, lane] += sums[row, lane]
