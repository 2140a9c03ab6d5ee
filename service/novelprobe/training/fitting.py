"""Fits a network, calibrates it, and sets its threshold."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from novelprobe.errors import InputError
from novelprobe.model.readers import Floats
from novelprobe.training.networks import Perceptron, Scorer

SCALING_SAMPLE = 5000


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.01


@dataclass(frozen=True)
class FittedProbe:
    scorer: Scorer
    layers: tuple[int, ...]
    sample: torch.Tensor
    scores: NDArray[np.float64]  # out of fold


def fit_epochs(
    network: nn.Module, states: Tensor, targets: Tensor, rows: Tensor, schedule: Schedule
) -> Iterator[int]:
    """Trains on `rows`, pausing after each epoch. Draws on torch's global seed."""
    optimizer = torch.optim.AdamW(
        network.parameters(), schedule.learning_rate, weight_decay=schedule.weight_decay, fused=True
    )
    steps = schedule.epochs * math.ceil(len(rows) / schedule.batch_size)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for epoch in range(schedule.epochs):
        network.train()
        for batch in rows[torch.randperm(len(rows))].split(schedule.batch_size):
            optimizer.zero_grad()
            binary_cross_entropy_with_logits(network(states[batch].float()), targets[batch]).backward()
            optimizer.step()
            decay.step()
        network.eval()
        yield epoch


def fit_perceptron(
    states: Tensor, targets: Tensor, chosen: Tensor, width: int, schedule: Schedule
) -> Perceptron:
    rows = chosen.nonzero()[:, 0]
    network = Perceptron(states[rows[:: math.ceil(len(rows) / SCALING_SAMPLE)]], width)
    for _ in fit_epochs(network, states, targets, rows, schedule):
        pass
    return network


def predict(network: nn.Module, states: Tensor) -> Floats:
    with torch.no_grad():
        return torch.cat([network.eval()(batch.float()) for batch in states.split(512)]).numpy()


def calibrate(logits: NDArray[Any], labels: NDArray[np.bool_]) -> tuple[float, float]:
    """Platt scaling: the slope and intercept that make logits true log-odds."""
    line = LogisticRegression(alpha=0.01).fit(logits[:, None], labels)
    if line.coef_[0, 0] <= 0:
        raise InputError("The probe did no better than chance on validation data. Raise --samples.")
    return float(line.coef_[0, 0]), float(line.intercept_[0])


def threshold_at(negatives: NDArray[Any], false_positive_rate: float) -> float:
    """The lowest threshold that at most this share of the negatives reaches."""
    ranked = np.sort(negatives)[::-1]
    return float(np.nextafter(np.float32(ranked[int(false_positive_rate * len(ranked))]), np.float32(np.inf)))
