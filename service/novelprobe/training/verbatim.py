"""Trains the probe that predicts, from the last prompt token, whether the answer will recite."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit
from tqdm import tqdm

from novelprobe.engines.hosted import HostedModel
from novelprobe.training.answers import Answer
from novelprobe.training.fitting import Schedule, calibrate, fit_perceptron, predict
from novelprobe.training.folds import folds_of
from novelprobe.training.network import Ensemble, Scorer

READ_DEPTHS = tuple(sixteenths / 16 for sixteenths in range(8, 17))
SCHEDULE = Schedule(epochs=6, batch_size=32, learning_rate=1e-4, weight_decay=0.1)
WIDTH = 16


@dataclass(frozen=True)
class FittedVerbatim:
    scorer: Scorer
    layers: tuple[int, ...]
    sample: torch.Tensor
    scores: NDArray[np.float64]  # out of fold


def fit_verbatim(
    model: HostedModel, answers: Sequence[Answer], teacher: NDArray[np.float64], assigned: dict[str, int]
) -> FittedVerbatim:
    """Half of each target is watch's view of the answer, so that near misses teach something too."""
    layers = model.layers_at(READ_DEPTHS)
    states = torch.from_numpy(np.stack([answer.capture.prompt_states[list(layers)] for answer in answers]))
    labels = np.array([answer.recites for answer in answers])
    targets = torch.from_numpy((labels + teacher) / 2).float()
    folds = torch.from_numpy(folds_of([answer.group for answer in answers], assigned))

    logits = np.zeros(len(answers))
    members: list[torch.nn.Module] = []
    for fold in tqdm(sorted(set(assigned.values())), "Training verbatim"):
        members.append(fit_perceptron(states, targets, folds != fold, WIDTH, SCHEDULE))
        logits[folds == fold] = predict(members[-1], states[folds == fold])

    slope, intercept = calibrate(logits, labels)
    scorer = Scorer(Ensemble(members), slope, intercept)
    return FittedVerbatim(scorer, layers, states[:64], expit(slope * logits + intercept))
