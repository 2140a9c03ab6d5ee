"""Attention through torch's own kernel, for a GPU without Triton and for float16 on a CPU."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import scaled_dot_product_attention

from novelprobe.engines.transformers.sequence import Chunk

FUTURE = 1 << 30  # the position of another chunk's slot, which no query may see
CALL_COST = 1_000_000  # what one more call of torch's attention costs on a GPU, in query-key pairs


class GroupedAttention:
    def __init__(self, chunks: list[Chunk], like: torch.Tensor) -> None:
        self._groups: list[Group] = []
        for members in _grouped(chunks):
            self._groups.append(Group(members, self._groups[-1].rows.stop if self._groups else 0, like))

    def __call__(
        self, heads: torch.Tensor, count: int, entries: torch.Tensor, scaling: float, window: int | None
    ) -> torch.Tensor:
        return torch.cat(
            [each.attend(heads[each.rows, :count], entries, scaling, window) for each in self._groups]
        )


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

    def attend(
        self, queries: torch.Tensor, entries: torch.Tensor, scaling: float, window: int | None
    ) -> torch.Tensor:
        """[tokens, heads, head size] in and out"""
        keys, values = entries.index_select(1, self.slots)[None].chunk(2, dim=1)
        (_, heads, size), key_heads = queries.shape, keys.shape[1]
        # Heads that share a key become more rows of one head, so keys are not repeated.
        stacked = queries.transpose(0, 1).reshape(1, key_heads, -1, size)
        mask = self._mask(window, heads // key_heads)
        output = scaled_dot_product_attention(stacked, keys, values, mask, scale=scaling)
        return output.reshape(heads, -1, size).transpose(0, 1)

    def _mask(self, window: int | None, heads_per_key: int) -> torch.Tensor:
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


def _grouped(chunks: list[Chunk]) -> Iterator[list[Chunk]]:
    """Joins neighbours while the masked-out pairs cost less than another call and another read."""
    members: list[Chunk] = []
    slots: set[int] = set()
    queries = 0
    for chunk in chunks:
        own, size = set(chunk.sequence.slots[: chunk.end]), chunk.size
        shared = len(own & slots)
        wasted = queries * (len(own) - shared) + size * (len(slots) - shared)
        if members and wasted > CALL_COST + 8 * shared:
            yield members
            members, slots, queries = [], set(), 0
        members.append(chunk)
        slots |= own
        queries += size
    yield members
