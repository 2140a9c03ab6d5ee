"""Linear classifiers, and how several are blended into probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from novelprobe.forensics.classifier.task import Task
from novelprobe.reports.statistics import Array

BLEND_ROWS = 5000  # plenty for a few weights
SHIFT_PENALTY = 0.1  # keeps a class of very few items near its share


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


@dataclass(frozen=True)
class Blend:
    factors: Array  # one for each member
    offsets: Array  # one for each class

    def rule(self, members: Sequence[Fitted]) -> LinearRule:
        """It reads the members' features side by side."""
        weights = [factor * each.rule.weights for factor, each in zip(self.factors, members, strict=True)]
        bias = self.factors @ [each.rule.bias for each in members] + self.offsets
        return LinearRule(np.concatenate(weights), bias)


def fit_blend(members: Sequence[Fitted], task: Task, rows: Array) -> Blend:
    """Makes the members' held-out logits into probabilities that fit these rows' labels.

    LDA is far too sure of itself in many dimensions, and a member that knows nothing gets no say.
    """
    rows = np.random.default_rng(0).permutation(rows)[:BLEND_ROWS]
    logits = _stacked(members, rows)
    means = logits.mean(axis=0)
    scales = (logits - means).std(axis=(0, 1))
    scales[scales < 1e-4] = np.inf
    logits = (logits - means) / scales
    # Softened as Platt does, so that a perfect score on few items is not taken for certainty.
    targets = (np.eye(len(task.classes))[task.labels[rows]] * len(rows) + 1) / (len(rows) + len(task.classes))
    prior = np.log(np.bincount(task.labels) / len(task.labels))

    def loss_and_slope(values: Array) -> tuple[float, Array]:
        factors, shifts = np.split(values, [len(members)])
        logprobs = log_softmax(logits @ factors + prior + shifts, axis=1)
        errors = np.exp(logprobs) - targets
        loss = SHIFT_PENALTY * (shifts @ shifts) / 2 - (logprobs * targets).sum()
        return loss, np.append(np.tensordot(errors, logits), errors.sum(axis=0) + SHIFT_PENALTY * shifts)

    bounds = [(0, None)] * len(members) + [(None, None)] * len(prior)
    best = minimize(loss_and_slope, np.zeros(len(bounds)), jac=True, bounds=bounds).x
    factors = best[: len(members)] / scales
    return Blend(factors, prior + best[len(members) :] - means @ factors)


def held_out_blend(members: Sequence[Fitted], task: Task) -> Array:
    """Log-probabilities [labelled items, classes]. Each fold takes its blend from the others."""
    logits = np.zeros_like(members[0].held_out)
    for rows in task.fold_rows:
        blend = fit_blend(members, task, np.delete(np.arange(len(logits)), rows))
        logits[rows] = _stacked(members, rows) @ blend.factors + blend.offsets
    return np.asarray(log_softmax(logits, axis=1))


def _stacked(members: Sequence[Fitted], rows: Array) -> Array:
    """[rows, classes, members]"""
    logits = np.stack([each.held_out[rows] for each in members], axis=-1)
    return np.asarray(logits - logits.mean(axis=1, keepdims=True))
