"""Attention for unpadded batches over one shared KV cache, plugged in through AttentionInterface."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from novelprobe.engines.transformers.sequence import Chunk

ATTENTION_NAME = "novelprobe_shared_cache"
POSITIONS = ("position_ids", "cache_position")
FUTURE = 1 << 30  # the position of another chunk's slot, which no query may see
# What one more kernel call costs, in query-key pairs.
CALL_COST = {"cpu": 200, "cuda": 1_000_000}


class KeyValueCache:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._layers: dict[torch.nn.Module, torch.Tensor] = {}

    def store(self, layer: torch.nn.Module, slots: torch.Tensor, entries: torch.Tensor) -> torch.Tensor:
        """entries: [tokens, 2, kv heads, head size] -> the layer's whole cache"""
        if layer not in self._layers:
            self._layers[layer] = entries.new_empty((self._capacity, *entries.shape[1:]))
        return self._layers[layer].index_copy_(0, slots, entries)


class Group:
    """Chunks that attend in one call to the union of their slots, so a shared prefix is read once."""

    def __init__(self, chunks: list[Chunk], first_row: int, like: torch.Tensor) -> None:
        paths = np.concatenate([chunk.sequence.slots[: chunk.end] for chunk in chunks])
        slots, columns = np.unique(paths, return_inverse=True)
        # Only lists of tokens cross to the device, and the [queries, slots] tables are made there.
        starts, ends = np.array([(chunk.start, chunk.end) for chunk in chunks]).T
        owners, positions = _on(like, _owners(0 * ends, ends))
        key_positions = torch.full((len(chunks), len(slots)), FUTURE, dtype=torch.int32, device=like.device)
        key_positions[owners, _on(like, columns)] = positions
        owners, positions = _on(like, _owners(starts, ends))
        self._distance = positions[:, None] - key_positions.index_select(0, owners)
        self._dtype = like.dtype
        self._masks: dict[tuple[int | None, int], torch.Tensor] = {}
        self.slots = _on(like, slots)
        self.rows = slice(first_row, first_row + len(self._distance))

    def mask(self, window: int | None, heads_per_key: int) -> torch.Tensor:
        if (window, heads_per_key) not in self._masks:
            hidden = self._distance < 0
            if window:
                hidden |= self._distance >= window
            mask = torch.zeros_like(hidden, dtype=self._dtype).masked_fill_(hidden, -torch.inf)
            self._masks[window, heads_per_key] = mask.repeat(heads_per_key, 1)
        return self._masks[window, heads_per_key]


def _owners(starts: NDArray[Any], ends: NDArray[Any]) -> NDArray[Any]:
    """[2, tokens]: the chunk and the position of each token in these ranges."""
    positions = np.concatenate([np.arange(start, end) for start, end in zip(starts, ends, strict=True)])
    return np.stack([np.repeat(np.arange(len(ends)), ends - starts), positions])


def _on(like: torch.Tensor, numbers: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(numbers).to(like.device, torch.int32)


class StepLayout:
    """Where the tokens of one step are written, and what each may see."""

    def __init__(self, chunks: list[Chunk], cache: KeyValueCache, like: torch.Tensor) -> None:
        self.cache = cache
        written = [slot for chunk in chunks for slot in chunk.sequence.slots[chunk.start : chunk.end]]
        self.written = torch.tensor(written, device=like.device)
        self.groups: list[Group] = []
        for members in _grouped(chunks, CALL_COST[like.device.type]):
            self.groups.append(Group(members, self.groups[-1].rows.stop if self.groups else 0, like))


def _grouped(chunks: list[Chunk], call_cost: int) -> Iterator[list[Chunk]]:
    """Joins neighbours while the masked-out pairs cost less than another call and another read."""
    members: list[Chunk] = []
    slots: set[int] = set()
    queries = 0
    for chunk in chunks:
        own, size = set(chunk.sequence.slots[: chunk.end]), chunk.end - chunk.start
        shared = len(own & slots)
        wasted = queries * (len(own) - shared) + size * (len(slots) - shared)
        if members and wasted > call_cost + 8 * shared:
            yield members
            members, slots, queries = [], set(), 0
        members.append(chunk)
        slots |= own
        queries += size
    yield members


def attend(
    module: torch.nn.Module,
    query: torch.Tensor,  # [1, heads, tokens, head size]
    key: torch.Tensor,  # [1, kv heads, tokens, head size]
    value: torch.Tensor,
    attention_mask: None,
    *,
    step_layout: StepLayout,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    # Such as attention sinks or a bias. Their effect can be too small for the check at start to see.
    if any(isinstance(each, torch.Tensor) and name not in POSITIONS for name, each in others.items()):
        raise TypeError("this model's attention takes weights that the shared cache would ignore")
    heads, key_heads, head_size = query.shape[1], key.shape[1], query.shape[3]
    entries = torch.stack((key[0].transpose(0, 1), value[0].transpose(0, 1)), dim=1)
    cache = step_layout.cache.store(module, step_layout.written, entries)
    outputs = []
    for group in step_layout.groups:
        keys, values = cache.index_select(0, group.slots).permute(1, 2, 0, 3)[:, None]
        # Heads that share a key become more rows of one head, so keys are not repeated.
        queries = query[:, :, group.rows].reshape(1, key_heads, -1, head_size)
        mask = group.mask(sliding_window, heads // key_heads)
        inputs = (queries, keys, values, mask)
        if queries.shape[2] == 1 and query.is_cpu:
            # For a single row, torch's bfloat16 kernel is several times slower than its float32 one.
            inputs = (queries.float(), keys.float(), values.float(), mask.float())
        output = scaled_dot_product_attention(*inputs, scale=scaling).to(query.dtype)
        outputs.append(output.reshape(1, heads, -1, head_size).transpose(1, 2))
    return torch.cat(outputs, dim=1), None


AttentionInterface.register(ATTENTION_NAME, attend)
