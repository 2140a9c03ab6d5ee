# mypy: disable-error-code="untyped-decorator"
"""Flash attention (Dao et al. 2022) in Triton, which reads each key where it lies in the shared cache."""

from array import array
from dataclasses import dataclass

import torch
import triton
import triton.language as tl

from novelprobe.engines.transformers.sequence import Chunk

TILE_ROWS = 64
FEW_ROWS, PARTS = 8, 8
BLOCK_BYTES = 16384  # five blocks fit in the shared memory of the smallest GPUs


@dataclass(frozen=True)
class GpuAttention:
    """A tile is a few rows of one chunk."""

    tiles: torch.Tensor  # [tiles, 4]: the first row, the number of rows, the first position, the path's start
    paths: torch.Tensor  # each chunk's slots, end to end

    @classmethod
    def plan(cls, chunks: list[Chunk], device: torch.device) -> GpuAttention:
        tiles, paths, row = array("I"), array("I"), 0
        for chunk in chunks:
            for start in range(chunk.start, chunk.end, TILE_ROWS):
                rows = min(TILE_ROWS, chunk.end - start)
                tiles.extend((row + start - chunk.start, rows, start, len(paths)))
            paths += chunk.sequence.slots[: chunk.end]
            row += chunk.size
        flat, slots = (torch.frombuffer(each, dtype=torch.int32).to(device) for each in (tiles, paths))
        return cls(flat.view(-1, 4), slots)

    def __call__(
        self, heads: torch.Tensor, count: int, entries: torch.Tensor, scaling: float, window: int | None
    ) -> torch.Tensor:
        (rows, _, size), key_heads = heads.shape, len(entries) // 2
        output, padded = heads.new_empty((rows, count, size)), max(triton.next_power_of_2(size), 16)
        block = min(max(BLOCK_BYTES // (padded * heads.element_size()), 16), 64)
        # A few rows would leave most of the GPU idle on a long context, so its keys are taken in parts.
        parts = PARTS if rows <= FEW_ROWS else 1
        partial = heads.new_empty((rows, count, parts, size), dtype=torch.float32) if parts > 1 else output
        logs = heads.new_empty((rows, count, parts), dtype=torch.float32)
        blocks = triton.cdiv(min(rows, TILE_ROWS) * count // key_heads, block)
        tables = (self.tiles, self.paths, entries.shape[1], window or 1 << 30)
        shape = (key_heads, count // key_heads, size, padded, block, parts)
        grid = (len(self.tiles), key_heads * parts, blocks)
        _attend[grid](heads, entries, partial, logs, *tables, scaling, *shape)
        if parts > 1:
            _join_parts[(rows * count,)](partial, logs, output, size, padded, parts)
        return output


@triton.jit(do_not_specialize=["capacity", "window"])
def _attend(
    heads: tl.tensor,
    entries: tl.tensor,
    output: tl.tensor,
    logs: tl.tensor,
    tiles: tl.tensor,
    paths: tl.tensor,
    capacity: tl.tensor,
    window: tl.tensor,
    scaling: tl.tensor,
    key_heads: tl.constexpr,
    group: tl.constexpr,
    size: tl.constexpr,
    padded: tl.constexpr,
    block: tl.constexpr,
    parts: tl.constexpr,
) -> None:
    """One program takes a block of a tile's queries that share a key head. A lane is one such query."""
    tile, first_lane = tiles + 4 * tl.program_id(0), tl.program_id(2) * block
    key_head, part = tl.program_id(1) % key_heads, tl.program_id(1) // key_heads
    tile_lanes = tl.load(tile + 1) * group
    if first_lane >= tile_lanes:
        return
    lanes = first_lane + tl.arange(0, block)
    is_real, lanes = lanes < tile_lanes, tl.minimum(lanes, tile_lanes - 1)
    rows, head = (tl.load(tile) + lanes // group).to(tl.int64), key_head * group + lanes % group
    ends, path = tl.load(tile + 2) + lanes // group + 1, paths + tl.load(tile + 3)
    at = tl.arange(0, padded)[None, :]
    queries = tl.load(heads + (rows * key_heads * (group + 2) + head)[:, None] * size + at, at < size, 0)
    keys = entries + key_head.to(tl.int64) * capacity * size + at
    values = entries + (key_heads + key_head).to(tl.int64) * capacity * size + at

    best, total = tl.full([block], -1e30, tl.float32), tl.zeros([block], tl.float32)
    mixed, end = tl.zeros([block, padded], tl.float32), tl.max(ends)
    for start in range(tl.maximum(tl.min(ends) - window, 0) + part * block, end, parts * block):
        places = start + tl.arange(0, block)
        slots = tl.load(path + tl.minimum(places, end - 1)).to(tl.int64)[:, None] * size
        scores = tl.dot(queries, tl.trans(tl.load(keys + slots, at < size, 0)), input_precision="ieee")
        distance = ends[:, None] - places[None, :]
        scores = tl.where((distance > 0) & (distance <= window), scores * scaling, -float("inf"))
        top = tl.maximum(best, tl.max(scores, 1))
        weights, shrink, best = tl.exp(scores - top[:, None]), tl.exp(best - top), top
        total = total * shrink + tl.sum(weights, 1)
        own = tl.load(values + slots, at < size, 0)
        mixed = tl.dot(weights.to(own.dtype), own, mixed * shrink[:, None], input_precision="ieee")
    total = tl.maximum(total, 1)  # it is less only for a part that has no keys
    results = (rows * key_heads * group + head) * parts + part
    tl.store(output + results[:, None] * size + at, mixed / total[:, None], is_real[:, None] & (at < size))
    tl.store(logs + results, best + tl.log(total), is_real)


@triton.jit
def _join_parts(
    partial: tl.tensor,
    logs: tl.tensor,
    output: tl.tensor,
    size: tl.constexpr,
    padded: tl.constexpr,
    parts: tl.constexpr,
) -> None:
    own, at = tl.program_id(0) * parts + tl.arange(0, parts), tl.arange(0, padded)
    weights = tl.softmax(tl.load(logs + own))
    mixed = tl.load(partial + own[:, None] * size + at[None, :], at[None, :] < size, 0)
    tl.store(output + tl.program_id(0) * size + at, tl.sum(mixed * weights[:, None], 0), at < size)
