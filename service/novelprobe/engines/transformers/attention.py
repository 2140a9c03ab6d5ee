"""Attention for unpadded batches over one shared KV cache, plugged in through AttentionInterface."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AttentionInterface

from novelprobe.engines.transformers import gpu
from novelprobe.engines.transformers.cpu import jit
from novelprobe.engines.transformers.cpu.attention import CpuAttention
from novelprobe.engines.transformers.grouped_attention import GroupedAttention
from novelprobe.engines.transformers.sequence import Chunk

# From a step's heads, the number of its queries, a layer's cache, the scaling and the window.
type Attention = Callable[[torch.Tensor, int, torch.Tensor, float, int | None], torch.Tensor]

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


def plan_attention(chunks: list[Chunk], like: torch.Tensor) -> Attention:
    if gpu.suits(like):
        from novelprobe.engines.transformers.gpu.attention import GpuAttention

        return GpuAttention.plan(chunks, like.device)
    return CpuAttention(chunks) if jit.suits(like) else GroupedAttention(chunks, like)


@dataclass(frozen=True)
class StepLayout:
    """Where the tokens of one step are written, and what each may see."""

    cache: KeyValueCache
    slots: torch.Tensor
    attention: Attention

    def attend(
        self, layer: object, heads: torch.Tensor, count: int, scaling: float, window: int | None
    ) -> torch.Tensor:
        """[tokens, `count` queries and then keys and values, head size] -> [tokens, count, head size]"""
        entries = self.cache.store(layer, self.slots, heads[:, count:].transpose(0, 1))
        return self.attention(heads, count, entries, scaling, window)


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
