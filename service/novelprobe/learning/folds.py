"""Cross-validation in which a group of related rows is never split."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import StratifiedGroupKFold

from novelprobe.reports.statistics import Array

FOLDS = 5


def grouped_folds(labels: ArrayLike, groups: ArrayLike, seed: int | None = None) -> Array:
    """Each row's fold. There are fewer than five where the groups or the rows are too few."""
    largest_class = np.unique(labels, return_counts=True)[1].max()
    count = min(FOLDS, len(np.unique(groups)), int(largest_class))
    folds = np.zeros(np.shape(labels), np.int64)
    splitter = StratifiedGroupKFold(count, shuffle=seed is not None, random_state=seed)
    with warnings.catch_warnings(action="ignore"):  # of classes that cannot reach every fold
        for fold, (_, rows) in enumerate(splitter.split(folds, labels, groups)):
            folds[rows] = fold
    return folds
