"""Linear discriminant analysis on the depths of an embedding."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve
from sklearn.preprocessing import StandardScaler

from novelprobe.evaluation.statistics import Array
from novelprobe.forensics.linear import Fitted, LinearRule
from novelprobe.forensics.task import Task

# One model of all depths is best. With more items and more dimensions than this, it would be too slow.
MAX_DIMENSIONS = 3000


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

    def __sub__(self, other: "Sums") -> "Sums":
        return Sums(self.products - other.products, self.totals - other.totals, self.counts - other.counts)

    def fit(self) -> LinearRule:
        rows, width = self.counts.sum(), len(self.products)
        means = self.totals / self.counts[:, None]
        within = (self.products - self.totals.T @ means) / rows
        # The fewer rows there are to a dimension, the less their covariance is trusted.
        shrinkage = width / (width + 2 * rows)
        covariance = (1 - shrinkage) * within
        covariance[np.diag_indices(width)] += max(shrinkage * within.diagonal().mean(), 0.01)
        weights = solve(covariance, means.T, assume_a="pos")
        return LinearRule(weights, np.log(self.counts / rows) - (means.T * weights).sum(axis=0) / 2)


def fit_lda(vectors: Array, task: Task) -> Fitted:
    """The rule reads the depths side by side. Depths that are fitted apart have their logits summed."""
    (_, depths, width), classes, folds = vectors.shape, len(task.classes), task.fold_rows
    together = depths if len(task.rows) <= MAX_DIMENSIONS else max(MAX_DIMENSIONS // width, 1)
    logits, weights, bias = np.zeros((len(task.labels), classes)), [], np.zeros(classes)
    for first in range(0, depths, together):
        rounding = 1e-5 * np.abs(vectors[task.rows[0], first : first + together]).ravel()
        features, centre, to_features = _compact(
            _increments(vectors, task, first, first + together), rounding
        )
        sums = [Sums.of(features[rows], task.labels[rows], classes) for rows in folds]
        whole = sum(sums[1:], sums[0])
        for rows, tested in zip(folds, sums, strict=True):
            logits[rows] += (whole - tested).fit().logits(features[rows])
        rule = whole.fit()
        weights.append(to_features @ rule.weights)
        bias += rule.bias - centre @ weights[-1]
    # A depth is added in its own increment, and taken away in the next.
    by_depth = -np.diff(np.concatenate(weights).reshape(depths, width, classes), axis=0, append=0)
    return Fitted(logits - logits.mean(axis=1, keepdims=True), LinearRule(np.concatenate(by_depth), bias))


def discriminants(logits: Array) -> Array:
    """The axes that the held-out logits span, the widest first. A second LDA would see every label."""
    axes = np.linalg.svd(logits - logits.mean(axis=0), full_matrices=False)[2][: logits.shape[1] - 1]
    return np.asarray(logits @ axes.T)


def _increments(vectors: Array, task: Task, first: int, end: int) -> Array:
    """What the layers since the depth before have added. The depths themselves mostly repeat each other."""
    before = vectors[task.rows, first - 1 : first] if first else vectors.dtype.type(0)
    return np.diff(vectors[task.rows, first:end], axis=1, prepend=before).reshape(len(task.rows), -1)


def _compact(vectors: Array, rounding: Array) -> tuple[Array, Array, Array]:
    """Standardised features, which are `(vectors - centre) @ matrix`, then that centre and matrix.

    Few items span few dimensions, and LDA's time grows with the cube of their number.
    """
    scaler = StandardScaler(copy=False).fit(vectors)
    scaler.scale_[scaler.scale_ < rounding] = np.inf  # constant but for rounding
    features = scaler.transform(vectors)
    if len(features) >= features.shape[1]:
        return features, scaler.mean_, np.diag(1 / scaler.scale_)
    basis, coordinates = qr(features.T, mode="economic")
    return coordinates.T, scaler.mean_, basis / scaler.scale_[:, None]
