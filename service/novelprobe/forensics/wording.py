"""A linear SVM on TF-IDF, which reads only the wording."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from novelprobe.evaluation.statistics import Array
from novelprobe.forensics.linear import Fitted, LinearRule
from novelprobe.forensics.task import Task
from novelprobe.probes.classifier import count_terms


@dataclass(frozen=True)
class Wording:
    terms: Array  # the hashes of all that occur; a cut by frequency would leak between folds
    rarities: Array  # the inverse document frequency of each, then that of an unseen one
    features: Any  # sparse [texts, terms]


def read_wording(texts: Sequence[str]) -> Wording:
    counts = count_terms(texts)
    spread = np.bincount(counts.indices, minlength=counts.shape[1])
    terms = np.flatnonzero(spread)
    # A held-out text's own terms count in its length, so a new text's unseen terms count like them.
    rarities = 1 + np.log((1 + len(texts)) / (1 + np.append(spread[terms], 1)))
    counts = counts[:, terms]
    counts.data = np.sqrt(counts.data) * rarities[counts.indices]
    return Wording(terms, rarities, normalize(counts, copy=False))


def fit_wording(wording: Wording, task: Task) -> Fitted:
    """The rule is the mean of the folds' rules."""
    classes, folds = len(task.classes), task.fold_rows
    logits, bias = np.zeros((len(task.labels), classes)), np.zeros(classes)
    weights = np.zeros((len(wording.terms), classes), np.float32)
    # For two classes, scikit-learn gives only the second's lead over the first.
    to_classes = np.array([[-0.5, 0.5]]) if classes == 2 else np.eye(classes)
    for rows in folds:
        learner = LinearSVC(class_weight="balanced", dual=True, tol=0.1, random_state=0)
        learner.fit(wording.features[np.delete(task.rows, rows)], np.delete(task.labels, rows))
        rule = LinearRule(learner.coef_.T @ to_classes, learner.intercept_ @ to_classes)
        logits[rows] = rule.logits(wording.features[task.rows[rows]])
        weights += rule.weights
        bias += rule.bias
    return Fitted(logits, LinearRule(weights / len(folds), bias / len(folds)))
