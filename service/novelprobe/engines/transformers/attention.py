"""Attention for unpadded batches over one shared KV cache, plugged in through AttentionInterface."""

from typing import Any

import torch
from transformers import AttentionInterface

from novelprobe.engines.transformers import jit
from novelprobe.engines.transformers.cpu_attention import CpuAttention
from novelprobe.engines.transformers.grouped_attention import GroupedAttention
from novelprobe.engines.transformers.sequence import Chunk

ATTENTION_NAME = "novelprobe_shared_cache"
POSITIONS = ("position_ids", "cache_position")


class KeyValueCache:
    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._layers: dict[object, torch.Tensor] = {}

    def store(self, layer: object, slots: torch.Tensor, entries: torch.Tensor) -> torch.Tensor:
        """entries: [key heads and then value heads, tokens, head size] -> the layer's whole cache"""
        if layer not in self._layers:
            self._layers[layer] = entries.new_empty((len(entries), self._capacity, entries.shape[2]))
        return self._layers[layer].index_copy_(1, slots, entries)


class StepLayout:
    """Where the tokens of one step are written, and what each may see."""

    def __init__(self, chunks: list[Chunk], cache: KeyValueCache, like: torch.Tensor) -> None:
        self._cache = cache
        written = [slot for chunk in chunks for slot in chunk.sequence.slots[chunk.start : chunk.end]]
        self._written = torch.tensor(written, device=like.device)
        self._attention = CpuAttention(chunks) if jit.suits(like) else GroupedAttention(chunks, like)

    def attend(
        self, layer: object, heads: torch.Tensor, count: int, scaling: float, window: int | None
    ) -> torch.Tensor:
        """[tokens, `count` queries and then keys and values, head size] -> [tokens, count, head size]"""
        entries = self._cache.store(layer, self._written, heads[:, count:].transpose(0, 1))
        return self._attention(heads, count, entries, scaling, window)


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
    heads = torch.cat([each[0].transpose(0, 1) for each in (query, key, value)], dim=1)
    scaling = scaling or query.shape[3] ** -0.5
    return step_layout.attend(module, heads, query.shape[1], scaling, sliding_window)[None], None


AttentionInterface.register(ATTENTION_NAME, attend)
