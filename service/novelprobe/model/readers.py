"""What reads a model's hidden states inside an engine's step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float32]


class Reader(Protocol):
    """Turns hidden states into readings inside the engine's step, for a whole batch at once."""

    @property
    def name(self) -> str: ...

    @property
    def layers(self) -> tuple[int, ...]:
        """Indices into transformers' `hidden_states`: 0 is the embedding, the last follows the final norm."""

    def read(self, states: Floats) -> Floats:
        """[tokens, layers, hidden] -> [tokens, ...]"""


@dataclass(frozen=True)
class RawStates:
    """The reader that keeps the states themselves."""

    layers: tuple[int, ...]
    name: str = "states"

    def read(self, states: Floats) -> Floats:
        return states


@dataclass(frozen=True)
class PooledStates:
    """A prompt reader that keeps the mean of all the prompt's states, where others get the last one.

    A weighted mean scales each state to a root mean square of 1, so that no outlier rules it, and counts
    the nth token n times, because later tokens have seen more of the text.
    """

    layers: tuple[int, ...]
    weighted: bool = False

    @property
    def name(self) -> str:
        return "weighted mean" if self.weighted else "mean"

    def read(self, states: Floats) -> Floats:
        return states


@dataclass(frozen=True)
class Gate:
    """Ends a job before its first token when the named prompt reader reaches the threshold.

    With `below`, it ends the others: what goes on is a short draft, which only serves a verdict.
    """

    reader: str
    threshold: float
    below: bool = False

    def stops(self, readings: Mapping[str, float] | Mapping[str, Floats]) -> bool:
        return (float(readings[self.reader]) >= self.threshold) != self.below
