"""Figures with 95% intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest, ttest_rel

type Array = NDArray[Any]

RESAMPLES = 1000
MIN_GROUPS = 20  # of positives, for resampling alone to give an interval
CALIBRATION_EDGES = (0.05, 0.2, 0.4, 0.6, 0.8, 0.95)


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def recall_at(false_positive_rate: float) -> Callable[[Array, Array], float]:
    def recall(labels: Array, scores: Array) -> float:
        negatives = np.sort(scores[~labels])[::-1]
        return float((scores[labels] > negatives[int(false_positive_rate * len(negatives))]).mean())

    return recall


def reliability(labels: Array, scores: Array) -> list[tuple[float, float, int]]:
    """For each band of scores: its mean score, the share that really recited, and its size."""
    bands = np.digitize(scores, CALIBRATION_EDGES)
    members = (bands == band for band in np.unique(bands))
    return [(float(scores[rows].mean()), float(labels[rows].mean()), int(rows.sum())) for rows in members]


def calibration_error(labels: Array, scores: Array) -> float:
    return sum(abs(promised - seen) * size for promised, seen, size in reliability(labels, scores)) / len(
        labels
    )


def proportion(count: int, total: int) -> Estimate | None:
    if not total:
        return None
    interval = binomtest(count, total).proportion_ci(method="wilson")
    return Estimate(count / total, float(interval.low), float(interval.high))


def paired_p_value(correct: Array, others_correct: Array) -> float:
    """A two-tailed paired t-test on which examples each method got right."""
    if (correct == others_correct).all():
        return 1.0
    return float(ttest_rel(correct.astype(float), others_correct.astype(float)).pvalue)


def bootstrap(
    figure: Callable[[Array, Array], float], labels: Array, values: Array, groups: Sequence[str]
) -> Estimate | None:
    """Resamples whole groups, since answers about one work rise and fall together.

    It needs both labels, and a figure from 0 to 1.
    """
    if labels.all() or not labels.any():
        return None
    names, membership = np.unique(groups, return_inverse=True)
    chance, figures = np.random.default_rng(0), []
    for _ in range(RESAMPLES):
        copies = np.bincount(chance.integers(len(names), size=len(names)), minlength=len(names))
        rows = np.repeat(np.arange(len(labels)), copies[membership])
        if labels[rows].any() and not labels[rows].all():
            figures.append(figure(labels[rows], values[rows]))
    low, high = np.percentile(figures, [2.5, 97.5])
    value = figure(labels, values)
    if (seen := len(np.unique(membership[labels]))) < MIN_GROUPS:
        # Resampling shows only what the sample holds. This share of all groups could be unlike any in it.
        unseen = binomtest(0, seen).proportion_ci(method="wilson").high
        low, high = min(low, value * (1 - unseen)), max(high, value + (1 - value) * unseen)
    return Estimate(value, float(low), float(high))
