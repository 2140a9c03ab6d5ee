"""Linear discriminant analysis on the depths of an embedding.

scikit-learn's would read every row again for each fold, which is too slow for a large collection.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr, solve
from sklearn.preprocessing import StandardScaler

from novelprobe.forensics.classifier.linear import Fitted, LinearRule
from novelprobe.forensics.classifier.task import Task
from novelprobe.reports.statistics import Array

# One model of all depths is best. With more items and more dimensions than this, it would be too slow.
MAX_DIMENSIONS = 3000


@dataclass(frozen=True)
class ClassStatistics:
    """All that LDA needs of some rows. They add up, so one pass over the rows serves every fold."""

    products: Array  # [width, width]
    totals: Array  # [classes, width]
    counts: Array

    @classmethod
    def of(cls, features: Array, labels: Array, classes: int) -> ClassStatistics:
        members = np.eye(classes, dtype=features.dtype)[labels]
        parts = features.T @ features, members.T @ features, members.sum(axis=0)
        return cls(*(part.astype(float) for part in parts))

    def __add__(self, other: ClassStatistics) -> ClassStatistics:
        return ClassStatistics(
            self.products + other.products, self.totals + other.totals, self.counts + other.counts
        )

    def __sub__(self, other: ClassStatistics) -> ClassStatistics:
        return ClassStatistics(
            self.products - other.products, self.totals - other.totals, self.counts - other.counts
        )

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
    """`vectors` is [items, depths, width], and the rule reads the depths side by side.

    The depths mostly repeat each other, so LDA is fitted on what each adds to the one before.
    """
    _, depths, width = vectors.shape
    at_once = depths if len(task.rows) <= MAX_DIMENSIONS else max(MAX_DIMENSIONS // width, 1)
    parts = [_fit_depths(vectors, slice(first, first + at_once), task) for first in range(0, depths, at_once)]
    logits = np.sum([part.held_out for part in parts], axis=0)
    by_increment = np.concatenate([part.rule.weights for part in parts]).reshape(depths, width, -1)
    # A depth is added in its own increment, and taken away in the next.
    by_depth = -np.diff(by_increment, axis=0, append=0)
    rule = LinearRule(np.concatenate(by_depth), np.sum([part.rule.bias for part in parts], axis=0))
    return Fitted(logits - logits.mean(axis=1, keepdims=True), rule)


def discriminants(logits: Array) -> Array:
    """The axes that the held-out logits span, the widest first. A second LDA would see every label."""
    axes = np.linalg.svd(logits - logits.mean(axis=0), full_matrices=False)[2][: logits.shape[1] - 1]
    return np.asarray(logits @ axes.T)


def _fit_depths(vectors: Array, depths: slice, task: Task) -> Fitted:
    """The rule reads these depths' increments."""
    before = vectors[task.rows, depths.start - 1][:, None] if depths.start else vectors.dtype.type(0)
    increments = np.diff(vectors[task.rows, depths], axis=1, prepend=before).reshape(len(task.rows), -1)
    scaler = StandardScaler(copy=False).fit(increments)
    rounding = 1e-5 * np.abs(vectors[task.rows[0], depths]).ravel()
    scaler.scale_[scaler.scale_ < rounding] = np.inf  # constant but for rounding
    features, basis = scaler.transform(increments), None
    # Few items span few dimensions, and LDA's time grows with the cube of their number.
    if len(features) < features.shape[1]:
        basis, coordinates = qr(features.T, mode="economic")
        features = coordinates.T

    folds, classes = task.fold_rows, len(task.classes)
    by_fold = [ClassStatistics.of(features[rows], task.labels[rows], classes) for rows in folds]
    whole = sum(by_fold[1:], by_fold[0])
    held_out = np.zeros((len(features), classes))
    for rows, tested in zip(folds, by_fold, strict=True):
        held_out[rows] = (whole - tested).fit().logits(features[rows])
    rule = whole.fit()
    weights = (rule.weights if basis is None else basis @ rule.weights) / scaler.scale_[:, None]
    return Fitted(held_out, LinearRule(weights, rule.bias - scaler.mean_ @ weights))
