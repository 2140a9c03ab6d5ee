"""Linear discriminant analysis on each depth of an embedding, averaged."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.preprocessing import StandardScaler

from novelprobe.evaluation.statistics import Array
from novelprobe.forensics.task import Task


@dataclass(frozen=True)
class LinearRule:
    """Logits are `features @ weights + bias`."""

    weights: Array
    bias: Array


@dataclass(frozen=True)
class Sums:
    """All that LDA needs of some rows. They add up, so one pass over the rows serves every fold."""

    products: Array  # [width, width]
    totals: Array  # [classes, width]
    counts: Array

    @classmethod
    def of(cls, features: Array, labels: Array, classes: int) -> "Sums":
        members = np.eye(classes, dtype=features.dtype)[labels]
        parts = features.T @ features, members.T @ features, members.sum(axis=0)
        return cls(*(part.astype(float) for part in parts))

    def __add__(self, other: "Sums") -> "Sums":
        return Sums(self.products + other.products, self.totals + other.totals, self.counts + other.counts)

    def fit(self) -> LinearRule:
        rows, width = self.counts.sum(), len(self.products)
        means = self.totals / self.counts[:, None]
        within = (self.products - self.totals.T @ means) / rows
        # The fewer rows there are to a dimension, the less their covariance is trusted.
        shrinkage = width / (width + 2 * rows)
        covariance = (1 - shrinkage) * within + max(shrinkage * within.diagonal().mean(), 1e-4) * np.eye(
            width
        )
        weights = solve(covariance, means.T, assume_a="pos")
        return LinearRule(weights, np.log(self.counts / rows) - (means.T * weights).sum(axis=0) / 2)


def held_out(vectors: Array, task: Task) -> Array:
    """Logits [labelled items, classes], each from a model that never saw the item's fold."""
    logits, folds = np.zeros((len(task.labels), len(task.classes))), task.fold_rows
    for increments in _increments(vectors, task):
        features = _compact(increments)[0]
        sums = [Sums.of(features[rows], task.labels[rows], len(task.classes)) for rows in folds]
        for tested, rows in enumerate(folds):
            first, *others = sums[:tested] + sums[tested + 1 :]
            rule = sum(others, first).fit()
            logits[rows] += (features[rows] @ rule.weights + rule.bias) / vectors.shape[1]
    logits -= logits.mean(axis=1, keepdims=True)
    return logits


def fit_rule(vectors: Array, task: Task, temperature: float) -> LinearRule:
    """The same model on every labelled item, as one rule on the depths side by side."""
    weights, biases = [], []
    for increments in _increments(vectors, task):
        features, centre, to_features = _compact(increments)
        rule = Sums.of(features, task.labels, len(task.classes)).fit()
        weights.append(to_features @ rule.weights)
        biases.append(rule.bias - centre @ weights[-1])
    # A depth is added in its own increment, and taken away in the next.
    by_depth = -np.diff(weights, axis=0, append=0)
    return LinearRule(
        np.concatenate(by_depth) * temperature / len(weights), np.mean(biases, axis=0) * temperature
    )


def temperature_of(logits: Array, labels: Array) -> float:
    """LDA is far too sure of itself in many dimensions. This factor makes its probabilities fit."""
    # Softened as Platt does, so that a perfect score on few items is not taken for certainty.
    targets = (np.eye(logits.shape[1])[labels] * len(labels) + 1) / (len(labels) + logits.shape[1])

    def loss(exponent: float) -> float:
        return float(-(log_softmax(logits * np.exp(exponent), axis=1) * targets).sum())

    return float(np.exp(minimize_scalar(loss, bounds=(-15, 5)).x))


def discriminants(logits: Array) -> Array:
    """The axes that the held-out logits span, the widest first. A second LDA would see every label."""
    axes = np.linalg.svd(logits - logits.mean(axis=0), full_matrices=False)[2][: logits.shape[1] - 1]
    return np.asarray(logits @ axes.T)


def _increments(vectors: Array, task: Task) -> Iterator[Array]:
    """What the layers since the depth before have added. The depths themselves mostly repeat each other."""
    for depth in range(vectors.shape[1]):
        yield vectors[task.rows, depth] - (vectors[task.rows, depth - 1] if depth else 0)


def _compact(vectors: Array) -> tuple[Array, Array, Array]:
    """Standardised features, which are `(vectors - centre) @ matrix`, then that centre and matrix.

    Few items span few dimensions, and LDA's time grows with the cube of their number.
    """
    scaler = StandardScaler()
    features = scaler.fit_transform(vectors)
    if len(features) >= features.shape[1]:
        return features, scaler.mean_, np.diag(1 / scaler.scale_)
    basis = np.linalg.qr(features.T)[0]
    return features @ basis, scaler.mean_, basis / scaler.scale_[:, None]
