"""Averages a prompt's states, which come a chunk at a time."""

from collections.abc import Iterable, Mapping

import torch
from torch.nn.functional import rms_norm

from novelprobe.model.readers import PooledStates, Reader


class Pool:
    def __init__(self, readers: Iterable[Reader], length: int) -> None:
        self._readers = [reader for reader in readers if isinstance(reader, PooledStates)]
        self._length = length
        self.means: dict[Reader, torch.Tensor] = {}  # [layers, hidden], once the last chunk is in

    def add(self, layers: Mapping[int, torch.Tensor], rows: slice, start: int) -> None:
        """`rows` of each layer's [tokens, hidden] are the prompt's positions from `start` on."""
        for reader in self._readers:
            states = torch.stack([layers[layer][rows] for layer in reader.layers]).float()
            if reader.weighted:
                ranks = torch.arange(states.shape[1], device=states.device) + start + 1.0
                share = (2 * ranks / (self._length + 1)) @ rms_norm(states, states.shape[-1:])
            else:
                share = states.sum(dim=1)
            # A preempted prompt begins again.
            self.means[reader] = share / self._length + (self.means[reader] if start else 0)
