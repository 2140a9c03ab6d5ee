"""Prompts' last-token states with their labels, and the cut that turns scores into decisions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from novelprobe.engines.protocol import Job
from novelprobe.model.readers import RawStates
from novelprobe.model.tokenizer import Prompt
from novelprobe.training.capture import CaptureStore

type Rows = NDArray[np.intp]


@dataclass(frozen=True)
class Labelled:
    states: torch.Tensor  # [prompts, every layer, hidden]
    labels: NDArray[np.bool_]

    def part(self, rows: Rows) -> Labelled:
        return Labelled(self.states[torch.from_numpy(rows)], self.labels[rows])


def capture_states(store: CaptureStore, prompts: Sequence[Prompt], description: str) -> torch.Tensor:
    model = store.engine.model
    jobs = [
        Job(model.tokenizer.encode(each), prompt_readers=(RawStates(model.all_layers),)) for each in prompts
    ]
    return torch.from_numpy(np.stack([capture.prompt_states for capture in store.capture(jobs, description)]))


def split_rows(labels: NDArray[np.bool_], held_out: float, seed: int) -> list[Rows]:
    """Training, validation and test rows. The last two each take `held_out` of both classes."""
    order = np.random.default_rng(seed).permutation(len(labels))
    classes = []
    for rows in (order[labels[order]], order[~labels[order]]):
        size = max(round(held_out * len(rows)), 2)
        classes.append(np.split(rows, [len(rows) - 2 * size, len(rows) - size]))
    return [np.concatenate(part) for part in zip(*classes, strict=True)]


@dataclass(frozen=True)
class DecisionRule:
    """Which way scores point, and where the positive side begins."""

    sign: int
    threshold: float

    @classmethod
    def fit(cls, scores: NDArray[Any], labels: NDArray[np.bool_]) -> DecisionRule:
        """The most accurate on these data, and the middle one of several that are."""
        sign = 1 if roc_auc_score(labels, scores) >= 0.5 else -1
        ranked = np.unique(scores)
        cuts = [cls(sign, float(each)) for each in (ranked[0], *(ranked[1:] + ranked[:-1]) / 2)]
        accuracies = np.array([cut.correct(scores, labels).mean() for cut in cuts])
        best = np.flatnonzero(accuracies == accuracies.max())
        return cuts[int(best[len(best) // 2])]

    def correct(self, scores: NDArray[Any], labels: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return np.asarray((self.sign * (scores - self.threshold) >= 0) == labels)

    def auc(self, scores: NDArray[Any], labels: NDArray[np.bool_]) -> float:
        return float(roc_auc_score(labels, self.sign * scores))
