"""Runs the model on a step's chunks."""

from dataclasses import dataclass
from inspect import signature
from itertools import accumulate
from typing import Any

import torch

from novelprobe.engines.transformers.attention import KeyValueCache, StepLayout
from novelprobe.engines.transformers.sequence import Chunk


@dataclass(frozen=True)
class StepOutput:
    hidden_states: tuple[torch.Tensor, ...]  # a [1, tokens, hidden] for each layer, the chunks end to end
    logits: torch.Tensor  # [rows, vocabulary]: the read positions of chunks that need logits


def read_rows(chunks: list[Chunk]) -> list[range]:
    """For each chunk, where its read positions lie among the step's tokens."""
    ends = accumulate(chunk.end - chunk.start for chunk in chunks)
    return [range(end - len(chunk.read_positions), end) for chunk, end in zip(chunks, ends, strict=True)]


def _logit_rows(chunks: list[Chunk]) -> list[int]:
    pairs = zip(chunks, read_rows(chunks), strict=True)
    return [row for chunk, rows in pairs if chunk.needs_logits for row in rows]


class BatchedRunner:
    """One unpadded forward pass for all chunks, on the shared KV cache."""

    def __init__(self, network: Any, capacity: int) -> None:
        self._network = network
        self._like = network.get_input_embeddings().weight
        self._cache = KeyValueCache(capacity)

    def forward(self, chunks: list[Chunk]) -> StepOutput:
        device = self._like.device
        tokens = [token for chunk in chunks for token in chunk.sequence.tokens[chunk.start : chunk.end]]
        positions = [position for chunk in chunks for position in range(chunk.start, chunk.end)]
        inputs = {
            "input_ids": torch.tensor([tokens], device=device),
            "position_ids": torch.tensor([positions], device=device),
            "step_layout": StepLayout(chunks, self._cache, self._like),
            "use_cache": False,
            "output_hidden_states": True,
        }
        if rows := _logit_rows(chunks):
            output = self._network(**inputs, logits_to_keep=torch.tensor(rows, device=device))
            return StepOutput(output.hidden_states, output.logits[0])
        return StepOutput(self._network.base_model(**inputs).hidden_states, torch.empty(0))


class SerialRunner:
    """One pass a chunk on the model's own cache, for architectures that the batched runner cannot host."""

    def __init__(self, network: Any) -> None:
        self._network = network
        self._takes_positions = "position_ids" in signature(network.forward).parameters
        self._is_delta_net = hasattr(network.config.get_text_config(), "linear_conv_kernel_dim")

    def forward(self, chunks: list[Chunk]) -> StepOutput:
        outputs = [self._forward_one(part) for chunk in chunks for part in self._parts(chunk)]
        layers = zip(*(output.hidden_states for output in outputs), strict=True)
        return StepOutput(
            tuple(torch.cat(layer, dim=1) for layer in layers),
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
            torch.tensor([sequence.tokens[chunk.start : chunk.end]], device=self._network.device),
            cache=sequence.private_cache,
            use_cache=True,
            output_hidden_states=True,
            **({"position_ids": positions} if self._takes_positions else {}),
        )
        sequence.private_cache = output.cache
        return StepOutput(output.hidden_states, output.logits[0, rows] if rows else torch.empty(0))
