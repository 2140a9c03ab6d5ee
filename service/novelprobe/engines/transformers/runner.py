"""Runs the model on a step's chunks."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from inspect import signature
from itertools import accumulate
from typing import Any

import torch

from novelprobe.engines.transformers.attention import KeyValueCache, StepLayout, plan_attention
from novelprobe.engines.transformers.sequence import Chunk


@dataclass(frozen=True)
class StepOutput:
    hidden_states: dict[int, torch.Tensor]  # [tokens, hidden] for each layer that is read, chunks end to end
    logits: torch.Tensor  # [rows, vocabulary]: the read positions of chunks that need logits


def read_rows(chunks: list[Chunk]) -> list[range]:
    """For each chunk, where its read positions lie among the step's tokens."""
    ends = accumulate(chunk.size for chunk in chunks)
    return [range(end - len(chunk.read_positions), end) for chunk, end in zip(chunks, ends, strict=True)]


def _logit_rows(chunks: list[Chunk]) -> list[int]:
    pairs = zip(chunks, read_rows(chunks), strict=True)
    return [row for chunk, rows in pairs if chunk.needs_logits for row in rows]


def _token_table(chunks: list[Chunk]) -> list[list[int]]:
    """The step's tokens, their positions, and the slots that they fill."""
    return [
        [token for chunk in chunks for token in chunk.tokens],
        [position for chunk in chunks for position in range(chunk.start, chunk.end)],
        [slot for chunk in chunks for slot in chunk.sequence.slots[chunk.start : chunk.end]],
    ]


class SharedCacheNetwork(torch.nn.Module):
    """A model's own forward pass, once its attention is the shared cache's."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(
        self,
        tokens: torch.Tensor,
        positions: torch.Tensor,
        layout: StepLayout,
        layers: Iterable[int],
        logit_rows: torch.Tensor,
    ) -> tuple[dict[int, torch.Tensor], torch.Tensor]:
        inputs = {"input_ids": tokens[None], "position_ids": positions[None], "step_layout": layout}
        options = {"use_cache": False, "output_hidden_states": True}
        if len(logit_rows):
            output = self.network(**inputs, **options, logits_to_keep=logit_rows)
        else:
            output = self.network.base_model(**inputs, **options)
        logits = output.logits[0] if len(logit_rows) else torch.empty(0)
        return {layer: output.hidden_states[layer][0] for layer in layers}, logits


class BatchedRunner:
    """One unpadded forward pass for all chunks, on the shared KV cache."""

    def __init__(self, network: torch.nn.Module, capacity: int) -> None:
        self._network, self._like = network, next(network.parameters())
        self._cache = KeyValueCache(capacity)

    def forward(self, chunks: list[Chunk]) -> StepOutput:
        on_device = partial(torch.tensor, dtype=torch.long, device=self._like.device)
        tokens, positions, slots = map(on_device, _token_table(chunks))
        layout = StepLayout(self._cache, slots, plan_attention(chunks, self._like))
        layers = {layer for chunk in chunks for layer in chunk.sequence.layers}
        return StepOutput(*self._network(tokens, positions, layout, layers, on_device(_logit_rows(chunks))))


class SerialRunner:
    """One pass a chunk on the model's own cache, for architectures that the batched runner cannot host."""

    def __init__(self, network: Any) -> None:
        self._network = network
        self._takes_positions = "position_ids" in signature(network.forward).parameters
        self._is_delta_net = hasattr(network.config.get_text_config(), "linear_conv_kernel_dim")

    def forward(self, chunks: list[Chunk]) -> StepOutput:
        outputs = [self._forward_one(part) for chunk in chunks for part in self._parts(chunk)]
        layers = {layer for chunk in chunks for layer in chunk.sequence.layers}
        return StepOutput(
            {layer: torch.cat([output.hidden_states[layer] for output in outputs]) for layer in layers},
            torch.cat([output.logits for output in outputs if len(output.logits)] or [torch.empty(0)]),
        )

    def _parts(self, chunk: Chunk) -> list[Chunk]:
        """Given several tokens, Mamba forgets its cached state. A delta net, as in Qwen3.5, does not."""
        if chunk.start and not self._is_delta_net and any(chunk.sequence.private_cache.is_linear):
            return [
                Chunk(chunk.sequence, position, position + 1) for position in range(chunk.start, chunk.end)
            ]
        return [chunk]

    def _forward_one(self, chunk: Chunk) -> StepOutput:
        sequence = chunk.sequence
        rows = _logit_rows([chunk])
        positions = torch.arange(chunk.start, chunk.end, device=self._network.device)[None]
        output = (self._network if rows else self._network.base_model)(
            torch.tensor([chunk.tokens], device=self._network.device),
            cache=sequence.private_cache,
            use_cache=True,
            output_hidden_states=True,
            **({"position_ids": positions} if self._takes_positions else {}),
        )
        sequence.private_cache = output.cache
        states = {layer: each[0] for layer, each in enumerate(output.hidden_states)}
        return StepOutput(states, output.logits[0, rows] if rows else torch.empty(0))
