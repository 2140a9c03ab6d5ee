"""Linear classifiers, and how several are blended into probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from novelprobe.evaluation.statistics import Array
from novelprobe.forensics.task import Task

BLEND_ROWS = 5000  # plenty for a few weights


@dataclass(frozen=True)
class LinearRule:
    weights: Array
    bias: Array

    def logits(self, features: Any) -> Array:
        return np.asarray(features @ self.weights + self.bias)


@dataclass(frozen=True)
class Fitted:
    held_out: Array  # logits [labelled items, classes], each from a model that never saw the item's fold
    rule: LinearRule  # for new items


def blend_weights(members: Sequence[Fitted], task: Task, rows: Array) -> Array:
    """What to multiply each member's logits by, so that their sum and the log prior fit these rows' labels.

    LDA is far too sure of itself in many dimensions, and a member that knows nothing gets next to no say.
    """
    rows = np.random.default_rng(0).permutation(rows)[:BLEND_ROWS]
    logits = np.stack([each.held_out[rows] for each in members], axis=-1)
    logits -= logits.mean(axis=1, keepdims=True)
    scales = logits.std(axis=(0, 1)) + 1e-9
    logits /= scales
    # Softened as Platt does, so that a perfect score on few items is not taken for certainty.
    targets = (np.eye(len(task.classes))[task.labels[rows]] * len(rows) + 1) / (len(rows) + len(task.classes))
    prior = task.log_prior

    def loss_and_slope(weights: Array) -> tuple[float, Array]:
        logprobs = log_softmax(logits @ weights + prior, axis=1)
        return -(logprobs * targets).sum(), np.tensordot(np.exp(logprobs) - targets, logits)

    best = minimize(loss_and_slope, np.ones(len(members)), jac=True, bounds=[(1e-6, None)] * len(members))
    return np.asarray(best.x / scales)


def held_out_blend(members: Sequence[Fitted], task: Task) -> Array:
    """Log-probabilities [labelled items, classes]. Each fold takes its weights from the others."""
    logits = np.tile(task.log_prior, (len(task.labels), 1))
    for rows in task.fold_rows:
        weights = blend_weights(members, task, np.delete(np.arange(len(logits)), rows))
        logits[rows] += sum(
            weight * each.held_out[rows] for weight, each in zip(weights, members, strict=True)
        )
    return np.asarray(log_softmax(logits, axis=1))
